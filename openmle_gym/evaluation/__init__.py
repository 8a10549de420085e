"""Run a program on a task and score it.

staging.py writes a program's input/ folder, and input_folders.py keeps those folders. evaluator.py runs a
program on one split, with staged_run.py for a staged one.
cross_validation.py combines the folds into one score. task_check.py tests a task before any search.
"""
