"""The three long-running workers, and the loop that they share."""
