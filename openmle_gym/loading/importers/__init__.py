"""Each importer reads one kind of source into a `Material`."""
