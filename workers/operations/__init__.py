"""The work behind the one-off commands that need a broker, a module for each."""
