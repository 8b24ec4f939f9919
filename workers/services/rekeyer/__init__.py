"""The rekeyer worker, which keys a topic by its first entity."""
