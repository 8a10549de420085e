"""Experiments on the search itself: ablations, harness tuning, and the accounting of revisions."""
