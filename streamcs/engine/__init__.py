"""The stages together in one process. A driver gives them transactions, labels and the passing of time."""
