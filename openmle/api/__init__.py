"""The Python API, which the commands call.

calls.py, run.py and training.py hold the public functions, and options.py declares their keywords.
"""
