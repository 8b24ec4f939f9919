"""A labeller's cases outside its memory: in the state topic for good, and in local files for speed."""
