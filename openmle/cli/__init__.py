"""The `openmle` command. Start at main.py."""
