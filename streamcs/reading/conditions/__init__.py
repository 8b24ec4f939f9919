"""The conditions that rules and the `where` setting are written in."""
