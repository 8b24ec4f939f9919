"""What is done with each transaction, and why: prices, rule actions, repeats, budget and hold-out."""
