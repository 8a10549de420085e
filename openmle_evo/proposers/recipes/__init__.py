"""The recipes: a proposer with no language model, which renders sets of design decisions as short scripts.

Start at proposer.py, which applies the four operators to recipes. recipe.py lists the decisions that a task
allows, and script.py renders them. The programs' code is in Jinja templates: frame.py, blocks.py and media.py
(features), families.py, kernel.py and network.py (models), and labels.py (thresholds).

To add a model, add a `Family` to `FAMILIES` in families.py and a draft of it to drafts.py. To add a feature,
add a `Block` to blocks.py or media.py. List any new import of theirs in frame.py.
"""
