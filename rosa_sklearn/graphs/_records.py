"""A structure's graph as one flat record for the caches, and records as a network's input.

Equivalent atoms would all receive the same messages, so they are merged into one node, and their
bonds into one edge. A disordered structure is the disjoint union of its weighted ordered cells.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rosa_sklearn._compile import in_place_kernel
from rosa_sklearn.graphs._arrays import (
    Graph,
    GraphDataset,
    compute_start_offsets,
    offset_edge_index,
)
from rosa_sklearn.graphs._equivalence import MERGE_TOLERANCE, compute_edge_keys
from rosa_sklearn.graphs._neighbour_graph import NeighbourGraph

# An edge's values are its length, stretch, energy, overlap population and order, then the norms of
# its blocks of the density, Hamiltonian and overlap matrices.
_EDGE_VALUE_COUNT = 8
_EDGE_WIDTH = 3 + _EDGE_VALUE_COUNT
_EDGE_CHUNK_SIZE = 4096  # bounds the temporary arrays
_MESSAGE_NORMALISER = 6  # makes the sum of an atom's messages of the order of one input

# Gaussian bins of the length and the stretch: the column, centre and width of each.
_BIN_COLUMNS = np.repeat([0, 1], [9, 6])
_BIN_CENTRES = np.array([*np.linspace(1, 5, 9), -0.4, -0.1, 0.2, 0.5, 0.9, 1.5], np.float32)
_BIN_WIDTHS = np.array([0.5] * 9 + [0.3, 0.3, 0.3, 0.35, 0.5, 0.7], np.float32)
# The other values enter as arcsinh(value / scale).
_ARCSINH_COLUMNS = np.array([2, 2, 3, 4, 4, 5, 6, 7])
_ARCSINH_SCALES = np.array([0.2, 3, 0.05, 0.05, 1, 0.1, 1, 0.1], np.float32)


class GraphTables(NamedTuple):
    """A merged graph. Weights are per atom of the structure."""

    nodes: np.ndarray  # columns: weight, atomic number, then the node's values
    edges: np.ndarray  # columns: the two nodes, weight, then the edge's values


def merge_equivalent_atoms(
    graph: NeighbourGraph,
    labels: np.ndarray,
    numbers: np.ndarray,
    atom_values: np.ndarray,
    edge_values: np.ndarray,
) -> GraphTables:
    """Average the atoms with equal `labels`, and the edges of equal length between them."""
    keys = compute_edge_keys(labels.take(graph.first), labels.take(graph.second), graph.lengths)
    nodes = np.zeros((labels.max() + 1, 2 + atom_values.shape[1]))
    edges = np.zeros((len(keys), _EDGE_WIDTH))
    _average_atoms(labels, numbers, atom_values, nodes)
    edge_count = _average_edges(
        labels, graph.first, graph.second, graph.weights, edge_values, keys, keys.argsort(), edges
    )
    return GraphTables(nodes, edges[:edge_count])


@in_place_kernel
def _average_atoms(
    labels: np.ndarray, numbers: np.ndarray, values: np.ndarray, nodes: np.ndarray
) -> None:
    """Fill in `nodes`, which starts at 0."""
    for atom in range(len(labels)):
        nodes[labels[atom], 1] = numbers[atom]
        _update_mean(nodes[labels[atom]], 0, 1 / len(labels), values[atom])


@in_place_kernel
def _average_edges(
    labels: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    weights: np.ndarray,
    values: np.ndarray,
    keys: np.ndarray,
    order: np.ndarray,
    edges: np.ndarray,
) -> int:
    """Fill in a row of `edges`, which starts at 0, for each run of close keys. Return the count."""
    count, previous_key = 0, -1.0
    for edge in order:
        count += keys[edge] - previous_key > MERGE_TOLERANCE
        previous_key, row = keys[edge], edges[count - 1]
        a, b = labels[first[edge]], labels[second[edge]]
        row[0], row[1] = min(a, b), max(a, b)
        _update_mean(row, 2, weights[edge] / len(labels), values[edge])
    return count


@in_place_kernel
def _update_mean(row: np.ndarray, weight_index: int, weight: float, values: np.ndarray) -> None:
    """Add `values` to the running weighted mean at the end of `row`."""
    row[weight_index] += weight
    fraction, means = weight / row[weight_index], row[len(row) - len(values) :]
    for j in range(len(values)):
        means[j] += fraction * (values[j] - means[j])


def encode_record(
    weighted_tables: Sequence[tuple[float, GraphTables]], *, mark_components: bool
) -> np.ndarray:
    """Return a header, the nodes and the edges of the graphs' disjoint union, as one flat array.

    The header is the node count. With `mark_components` and several graphs, it is instead the
    negated graph count, followed by the node count of each graph.
    """
    node_counts = np.array([len(tables.nodes) for _, tables in weighted_tables])
    node_parts, edge_parts = [], []
    for (weight, tables), offset in zip(
        weighted_tables, compute_start_offsets(node_counts), strict=True
    ):
        nodes, edges = tables.nodes.copy(), tables.edges.copy()
        nodes[:, 0] *= weight
        edges[:, 2] *= weight
        edges[:, :2] += offset
        node_parts.append(nodes)
        edge_parts.append(edges)
    if mark_components and len(node_counts) > 1:
        header = [-len(node_counts), *node_counts]
    else:
        header = [node_counts.sum()]
    return np.concatenate([header, *node_parts, *edge_parts], axis=None)


def decode_records(
    records: Sequence[np.ndarray | None], node_value_count: int, element_features: np.ndarray
) -> GraphDataset:
    """Return the graph network's input. A record that is None becomes an empty graph.

    A node's features are its element's row of `element_features`, then its stored values.
    """
    empty = _split_record(np.zeros(1), node_value_count)
    parts = [
        empty if record is None else _split_record(record.ravel(), node_value_count)
        for record in records
    ]
    sizes = np.array([(len(nodes), len(edges)) for nodes, edges, _ in parts], int).reshape(-1, 2)
    # `empty` gives the arrays their widths if there is no record.
    node_parts, edge_parts, component_parts = zip(empty, *parts, strict=True)
    nodes = np.concatenate(node_parts, dtype=np.float32)
    edges = np.concatenate(edge_parts, dtype=np.float32)
    node_weights, numbers = nodes[:, 0].copy(), nodes[:, 1].astype(np.int32)
    node_features = np.hstack([element_features[numbers], nodes[:, 2:]], dtype=np.float32)
    edge_index = edges[:, :2].astype(np.int32)
    receiver_weights = node_weights[offset_edge_index(edge_index, sizes)]
    graph = Graph(
        node_types=numbers,
        nodes=np.ascontiguousarray(node_features),
        node_weights=node_weights,
        edge_index=edge_index,
        edges=_expand_edge_values(edges[:, 3:]),
        weights=edges[:, 2:3] / (_MESSAGE_NORMALISER * receiver_weights),
        component_index=np.concatenate(component_parts),
    )
    return GraphDataset.from_sizes(graph, sizes)


def _split_record(
    record: np.ndarray, node_value_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the nodes, the edges and each node's component index."""
    if record[0] < 0:
        start = 1 - int(record[0])
        component_index = np.arange(start - 1, dtype=np.int32).repeat(record[1:start].astype(int))
    else:
        start, component_index = 1, np.zeros(int(record[0]), np.int32)
    node_width = 2 + node_value_count
    end = start + len(component_index) * node_width
    nodes, edges = record[start:end].reshape(-1, node_width), record[end:].reshape(-1, _EDGE_WIDTH)
    return nodes, edges, component_index


def _expand_edge_values(edge_values: np.ndarray) -> np.ndarray:
    """Return a constant column, the Gaussian bins and the arcsinh features of each edge."""
    bins_end = 1 + len(_BIN_COLUMNS)
    features = np.ones((len(edge_values), bins_end + len(_ARCSINH_COLUMNS)), np.float32)
    for start in range(0, len(edge_values), _EDGE_CHUNK_SIZE):
        chunk = slice(start, start + _EDGE_CHUNK_SIZE)
        values = edge_values[chunk]
        exponents = np.square((values[:, _BIN_COLUMNS] - _BIN_CENTRES) / _BIN_WIDTHS)
        features[chunk, 1:bins_end] = np.exp(-np.minimum(exponents, 20))
        features[chunk, bins_end:] = np.arcsinh(values[:, _ARCSINH_COLUMNS] / _ARCSINH_SCALES) / 2
    return features
