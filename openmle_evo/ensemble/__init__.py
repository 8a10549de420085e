"""Choose, refit and submit a blend of the best programs. Start at submission.py."""
