"""The recipes: a proposer with no language model, which renders sets of design decisions as staged programs.

Start at proposer.py, which applies the four operators to recipes. modalities/ has the decisions and drafts
for each kind of data. The programs' code is in library/: a modality gives its constants their values,
linker.py takes the functions that the stages reach, and specialise.py cuts out the branches that a recipe
does not take.

To add a model for tables, write its module in library/models/, add a `Family` to families.py, and draft it in
modalities/tables.py. To add a kind of data, write a module in modalities/, and list it in recipe.py.
To add a feature, write it in library/features/, call it in `encode`, and add a `Block` to blocks.py.
"""
