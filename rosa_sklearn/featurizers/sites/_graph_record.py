"""The job that stores a structure's graph, from the DFT steps of a `ROSAFeaturizer`."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from rosa_sklearn.execution import Job
from rosa_sklearn.featurizers._definition import Definition, get_validated_definition
from rosa_sklearn.featurizers._elements import get_element_properties
from rosa_sklearn.featurizers.bacd._sites import compute_standard_site_values
from rosa_sklearn.featurizers.rosa._calculation import Solution
from rosa_sklearn.featurizers.rosa._estimator import ROSAFeaturizer
from rosa_sklearn.featurizers.sites._atom_values import (
    ATOM_COLUMNS,
    ELEMENT_PROPERTIES,
    FINGERPRINT_INDICES,
)
from rosa_sklearn.featurizers.sites._graph import build_site_graph
from rosa_sklearn.graphs import (
    GraphDataset,
    GraphTables,
    decode_records,
    encode_record,
    find_equivalent_atoms,
    merge_equivalent_atoms,
)
from rosa_sklearn.structures import Geometry

# The version of the record's layout. The featurizer's key adds that of the values.
_KEY_PREFIX = "Graph1"
# These leading atom columns follow from the atomic number, so records omit them.
_ELEMENT_COLUMN_COUNT = len(ELEMENT_PROPERTIES)


def create_graph_job(rosa: ROSAFeaturizer, skip_errors: bool) -> Job:
    """Return the job for the graph records. It must run before the job of `rosa` to share steps."""
    job = rosa._create_job(skip_errors, progress=False)
    compute = partial(_compute_graph_record, get_validated_definition(rosa))
    return job._replace(key=f"{_KEY_PREFIX}-{job.key}", width=1, compute=compute, ragged=True)


def decode_graph_records(records: Sequence[np.ndarray | None]) -> GraphDataset:
    """Return the input of `GraphNetwork`. A record that is None becomes an empty graph."""
    element_features = get_element_properties(*ELEMENT_PROPERTIES).astype(np.float32).T
    return decode_records(records, len(ATOM_COLUMNS) - _ELEMENT_COLUMN_COUNT, element_features)


def _compute_graph_record(rosa: Definition, geometry: Geometry) -> np.ndarray:
    """Return the record as one column."""
    solutions = rosa.create_featurizer().solutions(geometry, states=True)
    settings, site_values = solutions[0][1].settings, None
    if geometry.spin_down is None and (geometry.occupancies == 1).all():
        # The step's cell then has the standard cell's atoms, whose values BACD needs too.
        site_values = compute_standard_site_values(geometry, settings.translation_tolerance)
    tables = [(weight, _build_graph_tables(each, site_values)) for weight, each in solutions]
    return encode_record(tables, mark_components=settings.graph_components)[:, None]


def _build_graph_tables(solution: Solution, site_values: np.ndarray | None) -> GraphTables:
    graph, atom_values, stretches, bonds = build_site_graph(solution, site_values=site_values)
    return merge_equivalent_atoms(
        graph,
        find_equivalent_atoms(graph, atom_values[:, FINGERPRINT_INDICES]),
        solution.cell.numbers,
        atom_values[:, _ELEMENT_COLUMN_COUNT:],
        np.column_stack([graph.lengths, stretches, *bonds]),
    )
