"""Search for machine-learning programs by evolution."""
