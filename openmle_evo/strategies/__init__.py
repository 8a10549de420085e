"""Which move to make next. A strategy does no I/O, and its state follows from what it was told."""
