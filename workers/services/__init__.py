"""A package for each worker, one for the loop that they share, and `run`, which starts them together."""
