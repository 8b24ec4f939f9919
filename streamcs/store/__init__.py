"""A local state on disk, and the upgrades of every stored format."""
