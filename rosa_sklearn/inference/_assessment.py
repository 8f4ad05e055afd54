"""The predictions and verdicts of one saved model, from features that are already computed."""

import numpy as np
import pandas as pd

from rosa_sklearn.featurizers import FeatureBatch, attach_records
from rosa_sklearn.models import StructureModel, assess_input_ranges, find_graph_sources
from rosa_sklearn.persistence import SavedModel, build_model_input


def assess_model(
    saved: SavedModel, inputs: pd.DataFrame, batch: FeatureBatch, coverage: float
) -> list[pd.DataFrame]:
    """Return each target's `assess` table. `inputs` has the batch's rows that did not fail."""
    model = saved.model
    if not isinstance(model, StructureModel):
        return [_assess_pipeline(saved, inputs, batch)]
    features = batch.get_feature_set(model.featurizer_, graphs=bool(find_graph_sources(model)))
    features = features._replace(failures=batch.failures).drop_failures()
    table = model.assess_features(build_model_input(model, inputs), features, coverage)
    table.index = inputs.index
    if table.columns.nlevels == 1:
        return [table]
    return [table[target] for target in table.columns.unique(level=0)]


def _assess_pipeline(saved: SavedModel, inputs: pd.DataFrame, batch: FeatureBatch) -> pd.DataFrame:
    """A user's pipeline has only the elements and input ranges in its file for a verdict."""
    model, X = attach_records(saved.model, batch.records), build_model_input(saved.model, inputs)
    predictions = np.asarray(model.predict(X))
    if predictions.size != len(inputs):
        raise ValueError(
            f"The pipeline predicts {predictions.size // len(inputs)} targets at once, which is "
            "supported only in Python. Use load_model."
        )
    columns = {"prediction": predictions.ravel()}
    if hasattr(model, "predict_proba"):
        names = [f"probability_{label}" for label in model.classes_]
        columns.update(zip(names, model.predict_proba(X).T.astype(float), strict=True))
    columns |= assess_input_ranges(inputs, saved.elements, saved.input_ranges)
    return pd.DataFrame(columns, index=inputs.index)
