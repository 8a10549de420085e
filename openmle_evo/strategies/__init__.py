"""Strategies: they choose the next move's operator and parents. sample.py is the shortest example.

A strategy does no I/O, draws only from the `rng` that it is given, and changes its state only in `tell` and
`hear`, since a resume rebuilds it by replaying those.

To add one:

1. Subclass `Strategy` (base.py), and implement `ask` and `tell`.

If its constructor takes the `Population`, it now runs as a plug-in: `--strategy FILE.py:NAME`.
To build it in:

2. Add its name to `STRATEGIES` in settings/search.py, and a case for it to `choose()` in choose.py.
3. Name it in the help of `--strategy` in openmle/cli/options.py, and in docs/strategies.md.
4. For ablations, add it to `OF_STRATEGY` in experiments/ablation/mechanisms.py and to `_strategies` in
   experiments/ablation/presets.py.

A strategy that asks a model for critiques, lessons or votes is simpler to write as a generator: see
refinement/.
"""
