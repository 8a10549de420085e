"""Load what the user named into a `Dataset`. Start at load.py.

1. An importer (importers/) reads the files into a `RawTask`, whose cells are all text.
2. reshaping.py and side_files.py prepare its tables and copy its side files.
3. build.py infers the target, metric, id, features and groups, and assembles the `Dataset`.
"""
