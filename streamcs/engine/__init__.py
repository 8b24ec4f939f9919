"""The scorer, the labeller and the trainer in one process, and the file in which their state is saved."""
