"""Everything that knows how kafka-python behaves. Nothing outside this package imports it."""
