"""A module for each page, with the routes that its forms post to."""
