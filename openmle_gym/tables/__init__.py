"""Read users' tables and files: formats, numbers, dates, lists and archives."""
