"""The trainer, its memory and gate, and the kinds of member that it trains."""
