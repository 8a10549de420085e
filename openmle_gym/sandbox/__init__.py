"""Sandboxes, which run an untrusted program in isolation and within limits.

base.py has the interface, and choose.py picks and opens a backend. Every backend starts the same runner
(sandboxes/runner/ in the repository), and warm.py talks to it. To add a backend:

1. Write a class that starts the runner and implements `Runner` (warm.py), as container.py and local.py do.
   layout.py gives the runner's command line and variables, and `Scratch.shared` the folder to show it.
   If it cannot work here, it raises `SandboxError`, with the cause and a cure.
2. In choose.py, add it to `NAMES` and `_start`; and to `_candidates`, if `auto` should try it or it cannot go
   with `--image` or `--python`. `prepare` then proves it by running a program (survey.py).
3. Allow its name in `SandboxSettings.backend` (base.py), in the `sandbox` setting
   (openmle_evo/settings/search.py and openmle/api/options.py) and in the flag (openmle/cli/options.py).
4. Add it to the fixtures in tests/gym/sandbox/conftest.py, which run the conformance tests on it.
5. Add it to openmle/cli/doctor.py and docs/sandboxes.md.

A backend that cannot use the runner implements `Sandbox` (base.py) itself, and `open_sandbox` returns it.
"""
