"""A file for each kind of pass. A lane turns rows into tensors, and knows a model only by the `Model` protocol."""
