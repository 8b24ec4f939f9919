"""From features to a decision: the cost rule, duplicates, repeats and the budget."""
