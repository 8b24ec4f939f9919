"""What a transaction's time and its entities' histories add to its own fields."""
