"""The labeller stage, which joins labels to decisions and makes examples, evidence and ledger entries."""
