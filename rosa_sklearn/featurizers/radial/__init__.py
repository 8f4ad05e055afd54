"""The featurizer of radial symmetry functions."""
