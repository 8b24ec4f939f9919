"""Members, the ensemble that averages them, and the trainer that rolls them."""
