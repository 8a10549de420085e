"""Turn what the user named into a `Dataset`. Start at load.py."""
