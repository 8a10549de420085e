"""`openmle task build`: a model turns a raw download into a task folder. Start with builder.py."""
