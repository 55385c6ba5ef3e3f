"""What a model's outputs mean, and what an explanation of them asks."""
