"""The BACD featurizer and its columns."""
