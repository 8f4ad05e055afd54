"""Several saved models on one batch: featurize once, return one table, with failures as rows."""

from rosa_sklearn.inference._model_set import ModelOutput, ModelSet, Predictions, parse_input_value

__all__ = ["ModelOutput", "ModelSet", "Predictions", "parse_input_value"]
