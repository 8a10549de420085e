"""Staged programs: modules that define `fit` and `predict`, and any number of `prepare_NAME`.

source.py recognises one, and finds the code that each stage reaches. stages.py calls a stage inside the
sandbox. cache.py keeps what `prepare_NAME` returns, and standalone.py makes a program run by itself.
evaluation/staged_run.py puts these together for one split.
"""
