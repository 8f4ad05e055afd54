"""Node and edge arrays: construction, equivalent atoms, records and batching."""

from rosa_sklearn.graphs._arrays import Graph, GraphBatch, GraphDataset
from rosa_sklearn.graphs._equivalence import (
    build_equivalence_weights,
    compute_edge_keys,
    find_equivalent_atoms,
)
from rosa_sklearn.graphs._neighbour_graph import NeighbourGraph, build_neighbour_graph
from rosa_sklearn.graphs._records import (
    GraphTables,
    decode_records,
    encode_record,
    merge_equivalent_atoms,
)

__all__ = [
    "Graph",
    "GraphBatch",
    "GraphDataset",
    "GraphTables",
    "NeighbourGraph",
    "build_equivalence_weights",
    "build_neighbour_graph",
    "compute_edge_keys",
    "decode_records",
    "encode_record",
    "find_equivalent_atoms",
    "merge_equivalent_atoms",
]
