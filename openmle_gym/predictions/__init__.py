"""Predictions as arrays: read from a submission, blended, calibrated and compared."""
