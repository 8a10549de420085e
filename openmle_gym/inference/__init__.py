"""Predict new rows with a finished search's programs.

schema.py learns how the training table was read, new_rows.py reads new rows in the same way, and refitting.py
refits the members and blends them. An exported model carries a copy of predict_script.py and of every module
that it imports.
"""
