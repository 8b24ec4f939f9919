"""What members see of a transaction. A new kind of feature is a new module, listed in `featuriser.py`."""
