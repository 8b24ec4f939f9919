"""Runs the three stages on past transactions, in event time, in one process."""
