"""The watcher worker."""
