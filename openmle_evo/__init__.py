"""Search for ML programs by evolution.

A strategy (strategies/) chooses a move, a proposer (proposers/) answers it with a program, and the workers
(workers/) run that on each fold. The search loop (search/) commits the result as a node (records/) to the
journal (journal.py). At the end, ensemble/ blends the best programs into the submission.
"""
