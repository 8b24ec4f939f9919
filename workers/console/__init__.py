"""The analysts' web console. `app.py` puts its pages together, and `server.py` runs it."""
