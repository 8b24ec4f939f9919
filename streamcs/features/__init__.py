"""What members see of a transaction. Each group of features has a module; `featuriser` lists them."""
