"""Importers, each of which reads one kind of source into a `RawTask`.

`_import` in loading/load.py chooses among builtin, declared, mlebench, package, kaggle and classes. The other
modules serve those.
"""
