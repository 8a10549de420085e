"""Read stored runs: batches, summaries, and the data that a run began with."""
