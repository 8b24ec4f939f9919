"""The two papers in full: partitions of a fixed data set, every combiner and every benefit model."""
