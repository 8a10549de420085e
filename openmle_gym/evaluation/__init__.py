"""Stage a split, run a program on it, and score it over the folds."""
