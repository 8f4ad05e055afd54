"""A saved model's description: its targets, and the inputs that it takes."""

from typing import Any, NamedTuple

import pandas as pd

from rosa_sklearn._nesting import find_nested_instances
from rosa_sklearn.featurizers import SiteFeaturizer
from rosa_sklearn.models import StructureModel


class SavedModel(NamedTuple):
    """A model with the metadata of its file."""

    model: Any
    target: str
    input_ranges: dict[str, list[float]]  # in the training data; empty if unknown
    elements: list[str]  # in the training data; empty if unknown

    @property
    def targets(self) -> list[str]:
        return list(map(str, getattr(self.model, "target_models_", [self.target])))


def get_site_column(model: Any) -> str | None:
    """Return the name of the column of site indices, if the model predicts for sites."""
    if isinstance(model, StructureModel):
        return model.site_column
    return "site" if find_nested_instances(model, SiteFeaturizer) else None


def get_extra_inputs(model: Any) -> list[str]:
    """Return the names of the numeric columns that the model needs."""
    if hasattr(model, "extra_columns_"):
        return list(map(str, model.extra_columns_))
    names = list(getattr(model, "feature_names_in_", ["structure"]))
    if "structure" not in names:
        raise ValueError(
            f"the model was fitted on a table that has no column named 'structure': {names}"
        )
    return [name for name in names if name not in ("structure", get_site_column(model))]


def build_model_input(model: Any, table: pd.DataFrame) -> Any:
    """Select the columns of `table` that the model needs, in the form that it was fitted with."""
    input_names, site_column = get_extra_inputs(model), get_site_column(model)
    if not input_names and site_column is None and not hasattr(model, "feature_names_in_"):
        return table["structure"].tolist()
    columns = {"structure": table["structure"]}
    for label in getattr(model, "extra_columns_", input_names):  # a label need not be a string
        columns[label] = table[str(label)].astype(float)
    if site_column is not None:
        columns[site_column] = table[site_column]
    X = pd.DataFrame(columns).reset_index(drop=True)
    return X[list(getattr(model, "feature_names_in_", X))]
