"""Improve the harness around a frozen proposer, under a burden of proof (RRSI, Xia et al. 2026)."""
