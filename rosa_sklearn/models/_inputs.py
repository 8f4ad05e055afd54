"""Parsing of X into structures, extra input columns and site indices."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rosa_sklearn.featurizers import Failure, split_pairs
from rosa_sklearn.io import format_row_label, list_rows

SELECT_INPUTS_ADVICE = (
    "Select the inputs, as in table['structure'] or table[['structure', 'temperature']]."
)
# Written by `read_structures` and `site_table`, or by pandas for the index of a CSV file. They
# identify a row, and often follow the order of the labels, so learning from them would leak.
_BOOKKEEPING_COLUMNS = frozenset(
    {"id", "file", "missing_atoms", "structure_id", "Unnamed: 0", "Unnamed: 0.1"}
)


class ModelInputs(NamedTuple):
    """The parsed rows of X."""

    structures: Any  # a list, or a Series whose index labels the rows
    extra_inputs: np.ndarray
    failures: dict[int, Failure]  # the rows with an extra input that is not a finite number
    site_indices: list | None = None  # None unless the rows are sites

    @property
    def row_count(self) -> int:
        return len(self.structures)

    @property
    def row_labels(self) -> pd.Index:
        if isinstance(self.structures, pd.Series):
            return self.structures.index
        return pd.RangeIndex(self.row_count)

    @property
    def featurizer_input(self) -> Any:
        if self.site_indices is None:
            return self.structures
        columns = {"structure": self.structures, "site": self.site_indices}
        return pd.DataFrame(
            {name: np.fromiter(values, object) for name, values in columns.items()}, self.row_labels
        )

    def raise_first_failure(self) -> None:
        if self.failures:
            raise ValueError(self.failures[min(self.failures)].message)

    def format_row(self, row: int) -> str:
        """Return the row's position, label and formula, for a message."""
        structure = getattr(self.structures, "iloc", self.structures)[row]
        label = format_row_label(self.structures, row, structure)
        return label if self.site_indices is None else f"{label}, site {self.site_indices[row]}"


def convert_to_pandas(table: Any) -> Any:
    """Convert another library's DataFrame to pandas, and return any other input unchanged."""
    if isinstance(table, pd.DataFrame | pd.Series) or not hasattr(table, "columns"):
        return table
    # np.array would unpack each structure into a sequence of sites.
    columns = {name: np.fromiter(table[name].to_list(), object) for name in table.columns}
    return pd.DataFrame(columns).infer_objects()


def find_structure_column(X: pd.DataFrame) -> Any:
    if "structure" in X:
        return "structure"
    candidates = _find_non_numeric_columns(X)
    if len(candidates) != 1:
        raise ValueError(
            "X needs one column of structures: name it 'structure', or make it the only "
            f"non-numeric column. The non-numeric columns are {candidates}."
        )
    return candidates[0]


def find_extra_columns(X: Any, site_column: Any = None) -> list:
    """Return the names of the columns of X that `fit` uses as inputs beside the structures."""
    if not isinstance(X, pd.DataFrame):
        return []
    if site_column is not None:
        X = _drop_site_column(X, site_column)
    elif "site" in X and "structure_id" in X:
        raise ValueError(
            "X has the columns 'site' and 'structure_id' of site_table, but site_column=None. "
            'Pass site_column="site" to learn a property of sites, or drop those columns.'
        )
    ignored = {find_structure_column(X), *_BOOKKEEPING_COLUMNS}
    extra_inputs = X.loc[:, [name not in ignored for name in X]]
    if non_numeric := _find_non_numeric_columns(extra_inputs):
        raise ValueError(
            f"The columns of X beside the structures are inputs, and {non_numeric} are not "
            f"numeric. {SELECT_INPUTS_ADVICE}"
        )
    return extra_inputs.columns.tolist()


def parse_inputs(X: Any, extra_columns: list, site_column: Any = None) -> ModelInputs:
    """Return the structures of X, the values of `extra_columns`, and the site indices."""
    is_table = isinstance(X, pd.DataFrame)
    if site_column is not None:
        if is_table:
            structures, site_indices = _drop_site_column(X, site_column), X[site_column].tolist()
        else:
            structures, site_indices = split_pairs(X)
        return parse_inputs(structures, extra_columns)._replace(site_indices=site_indices)
    if missing := [name for name in extra_columns if not is_table or name not in X]:
        raise ValueError(
            f"The model was fitted with the extra columns {missing}. "
            "Pass a DataFrame with these beside the structures."
        )
    if not is_table:
        rows = list_rows(X)
        return ModelInputs(X if isinstance(X, pd.Series) else rows, np.empty((len(rows), 0)), {})
    numeric = X[extra_columns].apply(pd.to_numeric, errors="coerce")
    extra_inputs = numeric.to_numpy(float, na_value=np.nan)
    failures = {}
    for row, column in np.argwhere(~np.isfinite(extra_inputs)).tolist():
        name = extra_columns[column]
        cause = f"{name!r} is {get_python_value(X[name], row)!r}, not a finite number"
        failures[row] = Failure(cause=cause, message=f"Row {row}: {cause}.")
    return ModelInputs(X[find_structure_column(X)], extra_inputs, failures)


def get_python_value(column: pd.Series, row: int) -> Any:
    """Return the value at a position as a Python object, whose repr names no NumPy type."""
    return column.iloc[[row]].tolist()[0]


def _find_non_numeric_columns(X: pd.DataFrame) -> list:
    return X.select_dtypes(exclude=["number", "bool"]).columns.tolist()


def _drop_site_column(X: pd.DataFrame, site_column: Any) -> pd.DataFrame:
    if site_column not in X:
        raise ValueError(
            f"X needs the column {site_column!r}, with the index of each row's atom. "
            "site_table(structures) makes such a table."
        )
    return X.drop(columns=site_column)
