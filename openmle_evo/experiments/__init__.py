"""Comparing ways to search: arms, their cells, and the statistics that judge them."""
