"""Tells when a feed has broken. The watcher and the trainer's gate both ask here."""
