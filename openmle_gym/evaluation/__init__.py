"""Run a program on a task and score it.

staging.py writes the program's input/ folder for one split, evaluator.py runs the program on it, and
cross_validation.py combines the folds into one score. task_check.py tests a task before any search.
"""
