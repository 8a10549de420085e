"""`openmle tune`: edit the harness (settings and prompts), and keep only the edits that prove their worth.

This follows RRSI (Xia et al. 2026). Start at tune.py, then rounds.py.
"""
