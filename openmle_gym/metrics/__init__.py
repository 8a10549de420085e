"""The named metrics, and the user's own. Add a named one to `METRICS` in builtin.py."""
