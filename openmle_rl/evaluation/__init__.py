"""Compare models on the same moves."""
