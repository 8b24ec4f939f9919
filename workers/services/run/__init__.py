"""`streamcs run`, which starts each worker in a child process and looks after them all."""
