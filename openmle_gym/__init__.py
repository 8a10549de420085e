"""What a program is worth: tasks, splits, metrics, sandboxes and the evaluator."""
