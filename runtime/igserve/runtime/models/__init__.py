"""The `Model` protocol, and the encoders behind it."""
