"""`--dry-run`: what a search would do, and what that would come to. Start with `plan.py`."""
