"""The trainer stage, with its memory, delay curve and gate, and the kinds of member that it trains."""
