"""Runs, ablations and tunings in words, for the terminal and the pages."""
