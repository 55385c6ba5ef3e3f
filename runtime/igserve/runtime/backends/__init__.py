"""What runs a pass: a forward backend for logits, and the Torch path for gradients."""
