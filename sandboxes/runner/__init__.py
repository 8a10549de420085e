"""The runner: the process inside a sandbox that forks and watches each program.

It needs Python 3.10 or later, and imports only the standard library. Start at __main__.py. The host's side is
openmle_gym/sandbox/warm.py.
"""
