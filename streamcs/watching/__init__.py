"""The watcher stage: it finds surges and broken feeds, and weighs the first reports of an attack."""
