"""The Python API, which the commands call.

searching.py, steering.py, evaluation.py, experiments.py and training.py hold the public functions, and run.py
the `Run`. options.py declares their keywords.
"""
