"""Strategies in which a model revises its own program, one chain of moves at a time."""
