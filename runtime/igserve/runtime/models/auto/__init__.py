"""Any other encoder, on transformers' own modelling code."""
