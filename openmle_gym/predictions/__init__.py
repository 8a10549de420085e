"""Predictions as arrays: read from a submission, blended, calibrated, made labels and compared."""
