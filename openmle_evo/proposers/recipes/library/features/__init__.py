"""Features: encode.py turns rows into a matrix with the blocks in the other modules."""
