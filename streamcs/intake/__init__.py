"""Decoded rows in, checked transactions and rejects out: one path for files, frames and topics."""
