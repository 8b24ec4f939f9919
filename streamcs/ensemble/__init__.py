"""Members, and the ensemble that averages them and explains its answer."""
