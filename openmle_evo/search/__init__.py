"""The search. Start at loop.py.

From the outside in:

- launch.py starts or resumes the runs of a command, on one pool of workers.
- driver.py takes one run from its journal to its submission.
- loop.py makes the moves, several at a time.
- scheduler.py decides when to start a move and which proposer gets it, with bandit.py and backoff.py.
- judge.py freezes a move's context, with memory.py, and scores its program, with static_checks.py and
  fold_runner.py.
- steering.py acts on the user's advice, programs and stops, and hooks.py runs the user's commands.
- state.py holds the run in memory and commits each node to the journal.
"""
