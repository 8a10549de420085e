"""Count what each operator fixes and breaks, and score the chances that a model states."""
