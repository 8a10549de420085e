"""Predict new rows with a finished search's programs.

Start with ensemble.py. schema.py learns how the training table was read, and new_rows.py reads new rows in
the same way. Members predict from their fitted models, or else refitting.py refits them. An export carries
predict_script.py, and a copy of exported.py and of every module that it imports.
"""
