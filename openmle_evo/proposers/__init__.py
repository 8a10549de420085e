"""Proposers: they answer a move with a program. user_scripts.py is the shortest example.

To add one:

1. Write a class that implements `Proposer` (records/context.py): `name`, `concurrency`, `accepts` and
   `propose`. Also implement `Consultant` if it is to serve the refinement strategies, or `Starter` if it has
   programs that must run before any other.
2. Give it a `traits` attribute (`Traits`, in the same file) unless the defaults fit. That is how the search
   learns whether it costs tokens, answers at once, sees the data, has a largest share of the nodes, or is
   worth a Debug.

It now runs as a plug-in: `--proposer FILE.py:NAME`. To build it in:

3. Construct it in `proposers()` in choose.py.
4. In settings/search.py, add its name to `BUILT_IN`, so that no model or plug-in can take the name, and add
   the setting that turns it on to `Settings`, with a default under which stored runs resume as they were.
   If it can run alone, allow that in `_has_distinct_proposers`. If it runs code that OpenMLE did not write,
   make `trusted` false for it.
5. Expose the setting: as a flag in openmle/cli/options.py, and as a keyword in openmle/api/.
"""
