"""Pose moves to a model, run its programs, and reward them."""
