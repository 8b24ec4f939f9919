"""Single values as people write them: text, numbers, times and labels."""
