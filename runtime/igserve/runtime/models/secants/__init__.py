"""Backward passes through each operator's secant between two runs of a model, in place of its derivative."""
