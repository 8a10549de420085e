"""`openmle ablate`: compare settings on paired runs. Start at runner.py.

An arm is one set of settings. A cell is one arm's run on one task and seed. A pair is all arms' cells for one
task and seed.
"""
