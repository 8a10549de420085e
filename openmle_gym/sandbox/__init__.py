"""Run a program confined. A new backend implements `Sandbox` in base.py and is named in choose.py."""
