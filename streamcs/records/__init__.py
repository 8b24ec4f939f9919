"""The batches that pass between the stages: transactions, decisions, labels, examples and evidence."""
