"""Which method to believe: how far the prediction follows the words or nodes that each one ranks first."""
