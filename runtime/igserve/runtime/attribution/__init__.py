"""Integrated Gradients: the path, the rules that integrate along it, and sums over words and nodes."""
