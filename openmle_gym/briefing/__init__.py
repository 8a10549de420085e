"""Tell a model about a task.

preview.py describes the data, with columns.py for a column's values and files.py for what files hold.
description.py cuts what is no part of the task from its description.
"""
