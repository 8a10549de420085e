"""Use a run's ensemble: predict new rows, or export it as a folder."""
