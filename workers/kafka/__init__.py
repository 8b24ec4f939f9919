"""Everything that knows how kafka-python behaves."""
