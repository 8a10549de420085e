"""The Python API. The commands are thin over it."""
