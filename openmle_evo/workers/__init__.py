"""The pool of Ray workers that run programs."""
