"""Rules and lists: the grammar of a condition, what it means on columns, and which rule decides."""
