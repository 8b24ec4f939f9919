"""The scorer worker, what it keeps for each partition, and what it shares with the other scorers."""
