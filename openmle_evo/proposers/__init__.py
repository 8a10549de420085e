"""What writes programs. A new one implements `Proposer` in records/context.py and is named in choose.py."""
