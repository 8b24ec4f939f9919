"""Figures for the docs. Each is given beside its peer from the same run."""
