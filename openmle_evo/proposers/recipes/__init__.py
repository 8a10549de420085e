"""The recipes: a proposer with no language model, which renders sets of design decisions as staged programs.

Start at proposer.py, which applies the four operators to recipes. recipe.py lists the decisions that a task
allows. The programs' code is in library/: script.py gives its constants their values, linker.py takes the
functions that the stages reach, and specialise.py cuts out the branches that a recipe does not take.

To add a model, write its module in library/models/, add a `Family` to families.py, and draft it in drafts.py.
To add a feature, write it in library/features/, call it in `encode`, and add a `Block` to blocks.py.
"""
