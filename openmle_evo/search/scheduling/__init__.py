"""When to start a move, and which proposer gets it. Start at scheduler.py."""
