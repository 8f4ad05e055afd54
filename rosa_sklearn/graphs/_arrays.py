"""Graphs with weighted nodes and edges, stored in shared arrays and joined into batches."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array


class Graph(NamedTuple):
    """Arrays in single precision. An edge is listed once, and carries a message each way."""

    node_types: np.ndarray  # a small integer for each node, such as its atomic number
    nodes: np.ndarray  # (node_count, node_feature_count)
    node_weights: np.ndarray  # pooling weights, which sum to 1 in each graph
    edge_index: np.ndarray  # (edge_count, 2): the two nodes of each edge
    edges: np.ndarray  # (edge_count, edge_feature_count), of order 1
    weights: np.ndarray  # (edge_count, 2): the weight of the message that each node receives
    # The ordered cell that each node belongs to, ascending from 0 in each graph. A record of
    # definition version 1 does not distinguish its cells, so all its nodes have 0.
    component_index: np.ndarray


class GraphBatch(NamedTuple):
    """The disjoint union of several graphs."""

    graph: Graph
    batch_index: np.ndarray  # the index of each node's graph
    averaging: csr_array  # (graph_count, node_count): the weighted mean over each graph's nodes


def compute_start_offsets(sizes: np.ndarray) -> np.ndarray:
    """Return the first index of each segment when segments of these `sizes` are concatenated."""
    return sizes.cumsum(axis=0) - sizes


def offset_edge_index(edge_index: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Convert node indices within each graph to indices into the concatenated nodes.

    `sizes` holds the node count and the edge count of each graph.
    """
    node_offsets = compute_start_offsets(sizes[:, :1]).astype(edge_index.dtype)
    return edge_index + node_offsets.repeat(sizes[:, 1], axis=0)


@dataclass(frozen=True, eq=False)
class GraphDataset:
    """Concatenated graphs. Subsets share the arrays, and so do joblib's workers."""

    arrays: Graph  # `edge_index` counts from the first node of the edge's graph
    starts: np.ndarray  # (graph_count, 2): the offsets of each graph's nodes and edges
    sizes: np.ndarray  # (graph_count, 2): each graph's node count and edge count

    @classmethod
    def from_sizes(cls, arrays: Graph, sizes: np.ndarray) -> Self:
        """Return the dataset whose graphs lie consecutively in `arrays`."""
        return cls(arrays, compute_start_offsets(sizes), sizes)

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, row_indexer: np.ndarray | slice) -> GraphDataset:
        return GraphDataset(self.arrays, self.starts[row_indexer], self.sizes[row_indexer])

    @property
    def node_counts(self) -> np.ndarray:
        return self.sizes[:, 0]

    def to_batch(self) -> GraphBatch:
        """Copy the graphs into one disjoint union."""
        batch_starts = compute_start_offsets(self.sizes)
        node_indices, edge_indices = (
            np.arange(counts.sum()) + shifts.repeat(counts)
            for shifts, counts in zip((self.starts - batch_starts).T, self.sizes.T, strict=True)
        )
        # `asarray` drops the memmap class of the arrays that joblib sends to its workers.
        arrays = Graph._make(map(np.asarray, self.arrays))
        graph = Graph(
            node_types=arrays.node_types.take(node_indices),
            nodes=arrays.nodes.take(node_indices, axis=0),
            node_weights=arrays.node_weights.take(node_indices),
            edge_index=offset_edge_index(arrays.edge_index.take(edge_indices, axis=0), self.sizes),
            edges=arrays.edges.take(edge_indices, axis=0),
            weights=arrays.weights.take(edge_indices, axis=0),
            component_index=arrays.component_index.take(node_indices),
        )
        node_count = len(node_indices)
        row_offsets = np.append(batch_starts[:, 0], node_count).astype(np.int32)
        columns = np.arange(node_count, dtype=np.int32)
        averaging = csr_array((graph.node_weights, columns, row_offsets))
        return GraphBatch(graph, np.arange(len(self)).repeat(self.node_counts), averaging)
