"""Sandboxes, which run an untrusted program in isolation and within limits.

base.py has the interface, and choose.py picks and opens a backend. Every backend starts the same runner
(sandboxes/runner/ in the repository), and warm.py talks to it. To add a backend:

1. Write a class that starts the runner and implements `Runner` (warm.py), as container.py and local.py do.
   layout.py gives the runner's command line and variables, and `Scratch.shared` the folder to show it.
2. Write a function that returns a `Survey` (survey.py), or raises `SandboxError` if it cannot work here.
3. In choose.py, add it to `NAMES`, `_survey` and `_start`; and to `_candidates`, if `auto` should try it or
   it cannot go with `--image` or `--python`.
4. Allow its name in `SandboxSettings.backend` (base.py), in the `sandbox` setting
   (openmle_evo/settings/search.py) and in the `--sandbox` flag (openmle/cli/options.py).
5. Add it to the fixtures in tests/gym/sandbox/conftest.py, which run the conformance tests on it.
6. Add it to openmle/cli/doctor.py and docs/sandboxes.md.

A backend that cannot use the runner implements `Sandbox` (base.py) itself, and `open_sandbox` returns it.
"""
