"""The `python` tool, in which a language model runs code before it answers.

Start with turn.py, the host's side of one call. inside.py is what the sandbox runs. download.py puts a raw
download in place of a task's rows, for `task build`.
"""
