"""From files and records, as users have them, to typed batches. Both follow the same rules."""
