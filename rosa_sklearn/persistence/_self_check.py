"""A few recorded inputs, descriptors and predictions that a loaded model must reproduce.

Descriptors and predictions are checked separately, and predictions are made from the recorded
descriptors: on another processor a descriptor changes in its last digits, which is enough to send
it down another branch of a tree.
"""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from ase import Atoms
from sklearn.base import clone

from rosa_sklearn._nesting import find_nested_instances
from rosa_sklearn.featurizers import (
    SiteFeaturizer,
    StructureFeaturizer,
    attach_records,
    build_records,
    compute_graph_records,
)
from rosa_sklearn.models import find_graph_sources
from rosa_sklearn.persistence._interface import build_model_input, get_extra_inputs, get_site_column
from rosa_sklearn.persistence._safety import RUN_SETTINGS
from rosa_sklearn.structures import GEOMETRY_VERSION

# Distorted, so that no level is degenerate and no neighbour lies on the boundary of a shell.
_CELL = np.array([[0.02, 0.51, 0.49], [0.5, -0.01, 0.52], [0.48, 0.5, 0.01]])
_CRYSTALS = [("Si2", 5.43, 0.26), ("MgO", 4.21, 0.49), ("TiC", 4.33, 0.48)]
_DESCRIPTOR_TOLERANCE = 5e-3  # the one-shot step multiplies matrices in single precision
_GRAPH_TOLERANCE = 2e-2  # single atoms and bonds, whose errors do not average out


def record_check(model: Any, input_ranges: Mapping[str, list[float]]) -> dict[str, Any]:
    """Return JSON data for `verify_check`. It contains none of the training structures."""
    crystals = [
        {
            "symbols": symbols,
            "cell": (lattice_constant * _CELL).tolist(),
            "scaled_positions": [[0, 0, 0], [x, x + 0.01, x - 0.02]],
        }
        for symbols, lattice_constant, x in _CRYSTALS
    ]
    inputs = {}
    for name in get_extra_inputs(model):
        low, high = input_ranges.get(name, [1, 2])
        inputs[name] = np.linspace(low, high, len(crystals)).tolist()
    if (site_column := get_site_column(model)) is not None:
        inputs[site_column] = [0] * len(crystals)
    check: dict[str, Any] = {"structures": crystals, "inputs": inputs, "featurizers": []}
    structures = _build_structures(check)
    for featurizer in find_nested_instances(model, StructureFeaturizer):
        rows = _compute_rows(featurizer, structures).tolist()
        entry = {"definition": _describe_definition(featurizer), "rows": rows}
        if entry not in check["featurizers"]:  # most occur twice, as a parameter and as fitted
            check["featurizers"].append(entry)
    if not check["featurizers"]:
        raise ValueError("the model contains none of rosa-sklearn's featurizers")
    if sources := find_graph_sources(model):
        check["graphs"] = [
            [graph.tolist() for graph in _compute_graphs(source, structures)] for source in sources
        ]
    return {**check, "outputs": _predict_from_records(model, check).tolist()}


def verify_check(model: Any, check: Mapping[str, Any]) -> None:
    """Raise ValueError unless the model reproduces the recorded descriptors and predictions."""
    outputs, expected = _predict_from_records(model, check), np.array(check["outputs"])
    tolerance = 1e-3 * np.ptp(expected) + 1e-12
    if outputs.shape != expected.shape or not np.allclose(outputs, expected, 1e-5, tolerance):
        raise ValueError("the model does not reproduce its recorded predictions")


def _predict_from_records(model: Any, check: Mapping[str, Any]) -> np.ndarray:
    structures = _build_structures(check)
    graphs = [
        (source, _match_recorded_graphs(source, structures, check))
        for source in find_graph_sources(model)
    ]
    tables = [
        (featurizer, _match_recorded_rows(featurizer, structures, check))
        for featurizer in find_nested_instances(model, StructureFeaturizer)
    ]
    # `fromiter`, because NumPy would treat a structure as a sequence of atoms.
    inputs = pd.DataFrame({"structure": np.fromiter(structures, object), **check["inputs"]})
    X = build_model_input(model, inputs)
    # The crystals are not the user's, so a warning that they are unfamiliar would mislead.
    with warnings.catch_warnings(action="ignore"):
        return _predict_outputs(attach_records(model, build_records(structures, tables, graphs)), X)


def _match_recorded_rows(
    featurizer: StructureFeaturizer, structures: list[Atoms], check: Mapping[str, Any]
) -> np.ndarray:
    """Return the recorded rows that this featurizer reproduces."""
    name, definition = type(featurizer).__name__, _describe_definition(featurizer)
    tables = [
        np.array(entry["rows"])
        for entry in check["featurizers"]
        if entry["definition"] == definition
    ]
    if not tables:
        raise ValueError(f"the definition of {name}'s descriptors has changed")
    rows = _compute_rows(featurizer, structures)
    nearest = min(tables, key=lambda table: abs(table - rows).max())
    if not np.allclose(rows, nearest, _DESCRIPTOR_TOLERANCE, _DESCRIPTOR_TOLERANCE):
        raise ValueError(f"{name} does not reproduce the recorded descriptors")
    return nearest


def _match_recorded_graphs(source: Any, structures: list[Atoms], check: Mapping[str, Any]) -> list:
    """Return the recorded graphs that this source reproduces."""
    computed = np.concatenate(_compute_graphs(source, structures))
    candidates = [
        graphs for graphs in check.get("graphs", []) if sum(map(len, graphs)) == len(computed)
    ]
    if candidates:
        nearest = min(candidates, key=lambda graphs: abs(np.concatenate(graphs) - computed).max())
        if np.allclose(computed, np.concatenate(nearest), _GRAPH_TOLERANCE, _GRAPH_TOLERANCE):
            return nearest
    raise ValueError("the network's graphs do not reproduce the recorded ones")


def _describe_definition(featurizer: StructureFeaturizer) -> dict[str, Any]:
    return {
        "featurizer": type(featurizer).__name__,
        "version": featurizer.definition_version,
        "geometry_version": GEOMETRY_VERSION,
        "columns": featurizer.get_feature_names_out().tolist(),
    }


def _build_structures(check: Mapping[str, Any]) -> list[Atoms]:
    return [
        Atoms(
            each["symbols"], cell=each["cell"], scaled_positions=each["scaled_positions"], pbc=True
        )
        for each in check["structures"]
    ]


def _compute_rows(featurizer: StructureFeaturizer, structures: list[Atoms]) -> np.ndarray:
    X: list = structures
    if isinstance(featurizer, SiteFeaturizer):
        X = [(structure, 0) for structure in structures]
    return np.asarray(clone(featurizer).set_params(**RUN_SETTINGS).transform(X))


def _compute_graphs(source: Any, structures: list[Atoms]) -> list[np.ndarray]:
    return compute_graph_records(clone(source).set_params(**RUN_SETTINGS), structures)


def _predict_outputs(model: Any, X: Any) -> np.ndarray:
    if hasattr(model, "predict_proba"):
        probabilities = model.predict_proba(X)
        return np.hstack(probabilities) if isinstance(probabilities, list) else probabilities
    outputs = np.asarray(model.predict(X))
    if hasattr(model, "classes_"):
        return np.searchsorted(model.classes_, outputs)
    if hasattr(model, "predict_interval"):
        bounds = model.predict_interval(X, 0.5).reshape(len(outputs), -1)
        return np.column_stack([outputs, np.where(np.isfinite(bounds), bounds, 0)])
    return outputs
