"""The gateway worker, which joins the HTTP routes to the topics."""
