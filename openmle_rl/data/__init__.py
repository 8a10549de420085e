"""Training examples, from runs and from files of traces."""
