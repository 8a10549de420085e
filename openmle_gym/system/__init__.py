"""The process and its files: logging, atomic writes, the cache, the environment and config files."""
