"""Predict new rows with a finished search's programs. An export carries a copy of most of this."""
