"""What runs a pass: the model in Torch or, for predictions, one of the bundle's graphs."""
