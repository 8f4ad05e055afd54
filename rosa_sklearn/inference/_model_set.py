"""The inference path that the command line and the server share."""

import warnings
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rosa_sklearn._nesting import find_nested_instances
from rosa_sklearn.featurizers import StructureFeaturizer, featurize_batch
from rosa_sklearn.inference._assessment import assess_model
from rosa_sklearn.io import join_columns, snapshot_structure
from rosa_sklearn.models import find_graph_sources
from rosa_sklearn.persistence import SavedModel, get_extra_inputs, get_site_column


class ModelOutput(NamedTuple):
    """One target of one model."""

    name: str  # the target; prefixed with the model's name if two models share it
    model: str
    target: str


class Predictions(NamedTuple):
    """The result of `ModelSet.predict`.

    Attributes
    ----------
    table : DataFrame
        One row per input row, with the same index. Its columns are (output name, column of
        `assess`) pairs. A failed row has only missing values, and if all rows fail there are no
        columns.
    errors : Series
        The cause of each failed row, by its index label.
    warnings : list of str
        The distinct warnings that the models issued.
    """

    table: pd.DataFrame
    errors: pd.Series
    warnings: list[str]

    def collect_reasons(self) -> pd.Series:
        """Return the distinct reasons of all outputs, for each row that any finds unfamiliar."""
        reasons = self.table.loc[:, [field == "reason" for _, field in self.table.columns]]
        rows = reasons.fillna("").to_numpy().tolist()
        texts = pd.Series([" ".join(filter(None, dict.fromkeys(row))) for row in rows], dtype=str)
        return texts.set_axis(self.table.index).loc[lambda text: text != ""]


class ModelSet:
    """Saved models that predict for the same rows.

    Parameters
    ----------
    models : mapping of name to SavedModel

    Attributes
    ----------
    outputs : list of ModelOutput
    input_names : list of str
        The numeric columns that any model needs beside the structures.
    site_column : str or None
        The column of site indices, if the models predict for sites.
    """

    def __init__(self, models: Mapping[str, SavedModel]) -> None:
        self.models = dict(models)
        self._estimators = [saved.model for saved in models.values()]
        site_columns = {name: get_site_column(saved.model) for name, saved in models.items()}
        self.site_column, *others = set(site_columns.values())
        if others:
            raise ValueError(
                "Models that run together must have the same site_column, since the rows of a "
                f"site model are atoms; got {site_columns}. Run one command for each."
            )
        self.input_names = list(
            dict.fromkeys(name for model in self._estimators for name in get_extra_inputs(model))
        )
        pairs = [(name, target) for name, saved in models.items() for target in saved.targets]
        counts = Counter(target for _, target in pairs)
        self.outputs = [
            ModelOutput(target if counts[target] == 1 else f"{name}_{target}", name, target)
            for name, target in pairs
        ]
        self._featurizers = find_nested_instances(self._estimators, StructureFeaturizer)
        self._graph_sources = find_graph_sources(self._estimators)

    def set_run_options(self, **options: Any) -> None:
        """Set `n_jobs`, `memory` or `verbose` on every featurizer."""
        for featurizer in self._featurizers:
            featurizer.set_params(**options)

    def predict(self, inputs: pd.DataFrame, coverage: float) -> Predictions:
        """Featurize the rows once, and assess them with every model.

        `inputs` has a unique index and the columns ``structure``, `input_names` and `site_column`.
        A row fails as a whole if any model cannot featurize it.
        """
        if self.site_column is None:
            inputs = inputs.assign(structure=inputs["structure"].map(snapshot_structure))
            X = inputs["structure"]
        else:  # site indices count the sites of the structure as it was given
            X = inputs[["structure", self.site_column]]
        batch = featurize_batch(self._featurizers, X, graph_sources=self._graph_sources)
        failures = batch.failures
        causes = [failure.cause for failure in failures.values()]
        errors = pd.Series(causes, inputs.index[list(failures)], dtype=str)
        if len(failures) == len(inputs):
            return Predictions(pd.DataFrame(index=inputs.index), errors, [])

        tables, valid_inputs = [], inputs.drop(index=errors.index)
        with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
            for saved in self.models.values():
                tables += assess_model(saved, valid_inputs, batch, coverage)
        table = pd.concat(tables, axis=1, keys=[output.name for output in self.outputs])
        if failures:
            table = _make_nullable(table).reindex(inputs.index)
        messages = [str(each.message) for each in caught if issubclass(each.category, UserWarning)]
        return Predictions(table, errors, list(dict.fromkeys(messages)))

    def build_output_table(self, inputs: pd.DataFrame, predictions: Predictions) -> pd.DataFrame:
        """Return the rows that did not fail, with their ids, inputs and flat result columns."""
        results = predictions.table.drop(index=predictions.errors.index)
        results.columns = pd.Index(
            [name if field == "prediction" else f"{name}_{field}" for name, field in results]
        )
        names = ["id", "file", *filter(None, [self.site_column]), *self.input_names]
        return join_columns(
            inputs.loc[results.index, list(dict.fromkeys(names))], results, "_input"
        )


def _make_nullable(table: pd.DataFrame) -> pd.DataFrame:
    """Use the dtypes in which integers and booleans stay such beside missing values."""
    nullable_dtypes = {"b": "boolean", "i": "Int64"}
    return table.astype(
        {name: nullable_dtypes.get(dtype.kind, dtype) for name, dtype in table.dtypes.items()}
    )


def parse_input_value(name: str, text: str) -> float:
    """Return the value of an extra input that a user typed."""
    if not np.isfinite(number := pd.to_numeric(text, errors="coerce")):
        raise ValueError(f"The input {name} must be a number such as 1.5, not {text!r}.")
    return float(number)
