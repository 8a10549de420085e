"""What runs inside a sandbox: Python 3.10 or later, the standard library only, and nothing else of ours."""
