"""The trainer worker: the election of a site's active trainer, and that trainer's work."""
