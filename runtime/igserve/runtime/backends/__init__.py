"""What computes predictions: the model in Torch, or one of the bundle's graphs."""
