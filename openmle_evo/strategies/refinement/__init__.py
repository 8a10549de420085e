"""Strategies in which a model revises its own program, one chain of moves at a time.

To add one, write a generator like self_refine.py's. Add it to `CHAINS` in strategies/choose.py, its name to
`Refinement` in settings/search.py, and an entry to `OF_STRATEGY` in experiments/ablation/mechanisms.py. Name
it in the help of `--strategy` in openmle/cli/options.py, and in docs/strategies.md.
"""
