"""The five workers, the loop and checkpoints that they share, and `run`, which starts them together."""
