"""Compare settings on paired runs. Start at runner.py."""
