"""The step assembled from per-element tables, with no DFT code."""
