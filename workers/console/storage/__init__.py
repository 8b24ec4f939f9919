"""The console's database: what people did, and an index of the decision log that can be rebuilt."""
