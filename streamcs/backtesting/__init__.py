"""Runs the engine on past transactions, and measures what its decisions would have earned."""
