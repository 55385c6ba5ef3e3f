"""The one encoder that every supported family shares, cut in two: `embed` and `encode`."""
