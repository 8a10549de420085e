"""The id column: finding it, hiding it from programs, and the side tables that join on it."""
