"""The rows of X that were featurized, with the properties of their structures."""

from math import gcd
from typing import NamedTuple

import numpy as np
import pandas as pd
from ase.data import chemical_symbols
from ase.formula import Formula

from rosa_sklearn.featurizers import FeatureSet, get_element_property
from rosa_sklearn.graphs import GraphDataset
from rosa_sklearn.io import to_validated_geometry
from rosa_sklearn.models._inputs import ModelInputs
from rosa_sklearn.structures import Geometry

ELEMENT_COUNT = len(chemical_symbols)
_BACKGROUND_ROW_COUNT = 32
_MAX_CACHED_DIMENSIONALITIES = 250_000  # about 20 MB
_dimensionality_cache: dict[int, int] = {}


class FeaturizedDataset(NamedTuple):
    """Arrays with one entry for each row of X that did not fail."""

    row_indices: np.ndarray  # positions in X
    geometries: np.ndarray
    table: np.ndarray  # the descriptors, then the extra inputs
    extra_inputs: np.ndarray
    atom_counts: np.ndarray  # weighted by occupancy
    element_fractions: np.ndarray  # with a column for each atomic number
    dimensionalities: np.ndarray  # the number of periodic directions
    site_numbers: np.ndarray  # the atomic number of the row's site; 0 for a whole structure
    graphs: GraphDataset | None

    @property
    def row_count(self) -> int:
        return len(self.row_indices)

    @property
    def has_sites(self) -> bool:
        return bool(self.site_numbers.any())

    def get_graphs(self) -> GraphDataset:
        if self.graphs is None:
            raise ValueError("The graph network needs a FeatureSet computed with graphs=True.")
        return self.graphs

    def select_rows(self, row_indexer: np.ndarray) -> FeaturizedDataset:
        return FeaturizedDataset._make(select_rows(self, row_indexer))

    def sample_background(self) -> FeaturizedDataset:
        """Return a small, reproducible random sample of the rows."""
        permutation = np.random.default_rng(0).permutation(self.row_count)
        return self.select_rows(permutation[:_BACKGROUND_ROW_COUNT])

    def label_compositions(self) -> np.ndarray:
        """Return an integer for each row, equal for rows of equal composition."""
        return label_equal_rows(self.element_fractions.round(6))

    def format_formulas(self) -> list[str]:
        """Return each row's formula: in Hill order for a molecule, and otherwise reduced."""
        amounts = (self.element_fractions * self.atom_counts[:, None]).round(6)
        order = np.argsort(get_element_property("electronegativity"), kind="stable")
        symbols = np.array(chemical_symbols)[order]
        return [
            _format_formula(symbols[row > 0].tolist(), row[row > 0].tolist(), dimensionality)
            for row, dimensionality in zip(amounts[:, order], self.dimensionalities, strict=True)
        ]

    def scatter_rows(self, values: np.ndarray, row_count: int) -> np.ndarray:
        """Return `values` at their positions among the `row_count` rows of X, and NaN elsewhere."""
        if len(values) == row_count:
            return values
        scattered = np.full((row_count, *values.shape[1:]), np.nan)
        scattered[self.row_indices] = values
        return scattered


def make_dataset(
    inputs: ModelInputs, features: FeatureSet, descriptor_indices: np.ndarray
) -> FeaturizedDataset:
    """Join the selected descriptor columns and the extra inputs, for the rows with no failure."""
    if len(features.table) != inputs.row_count:
        raise ValueError(f"X has {inputs.row_count} rows, but features has {len(features.table)}.")
    failed_rows = list(inputs.failures | features.failures)
    row_indices = np.delete(np.arange(inputs.row_count), failed_rows)
    table = features.table[row_indices] if failed_rows else features.table
    table = table.take(descriptor_indices, axis=1)
    extra_inputs = inputs.extra_inputs[row_indices]
    if extra_inputs.shape[1]:
        table = np.hstack([table, extra_inputs])
    geometries = np.fromiter((features.geometries[row] for row in row_indices), object)
    element_counts = np.reshape(
        [np.bincount(item.numbers, item.occupancies, ELEMENT_COUNT) for item in geometries],
        (-1, ELEMENT_COUNT),
    )
    atom_counts = element_counts.sum(axis=1)
    return FeaturizedDataset(
        row_indices,
        geometries,
        table,
        extra_inputs,
        atom_counts,
        element_counts / atom_counts[:, None],
        np.fromiter(map(_find_dimensionality, geometries), int, len(geometries)),
        *select_rows((features.site_numbers, features.graphs), row_indices),
    )


def make_dataset_without_descriptors(
    geometries: list, extra_inputs: np.ndarray
) -> FeaturizedDataset:
    """Return a dataset whose table has only the extra inputs."""
    row_count = len(geometries)
    features = FeatureSet(np.empty((row_count, 0)), {}, geometries, np.zeros(row_count, int))
    return make_dataset(ModelInputs(geometries, extra_inputs, {}), features, np.arange(0))


def select_rows(arrays: tuple, row_indexer: np.ndarray) -> list:
    """Index each array with `row_indexer` (indices or a mask), preserving None."""
    return [None if array is None else array[row_indexer] for array in arrays]


def label_equal_rows(table: np.ndarray) -> np.ndarray:
    """Return an integer for each row, equal for rows with identical bytes."""
    return pd.factorize(pd.Series([row.tobytes() for row in table]))[0]


def _find_dimensionality(geometry: Geometry) -> int:
    """Cache the result, since detecting vacuum takes longer than looking up cached descriptors."""
    key = hash((geometry.positions.tobytes(), geometry.cell.tobytes(), geometry.pbc.tobytes()))
    if (dimensionality := _dimensionality_cache.get(key)) is None:
        if len(_dimensionality_cache) >= _MAX_CACHED_DIMENSIONALITIES:
            _dimensionality_cache.clear()
        dimensionality = int(to_validated_geometry(geometry).pbc.sum())
        _dimensionality_cache[key] = dimensionality
    return dimensionality


def _format_formula(symbols: list[str], amounts: list[float], dimensionality: int) -> str:
    if all(amount.is_integer() for amount in amounts):
        counts = list(map(int, amounts))
        if dimensionality == 0:
            return Formula.from_dict(dict(zip(symbols, counts, strict=True))).format("hill")
        divisor = gcd(*counts)
        amounts = [count / divisor for count in counts]
    return "".join(
        symbol if amount == 1 else f"{symbol}{amount:g}"
        for symbol, amount in zip(symbols, amounts, strict=True)
    )
