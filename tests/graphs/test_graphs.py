import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from numpy.testing import assert_allclose, assert_array_equal

from rosa_sklearn.graphs import (
    GraphTables,
    build_equivalence_weights,
    build_neighbour_graph,
    decode_records,
    encode_record,
    find_equivalent_atoms,
)
from rosa_sklearn.io import to_validated_geometry


def build_ring_tables(node_count):
    """Return a ring of equal nodes, whose one stored value is their index."""
    indices, weights = np.arange(node_count), np.full(node_count, 1 / node_count)
    nodes = np.column_stack([weights, np.ones(node_count), indices])
    edges = np.column_stack([indices, np.roll(indices, -1), weights, np.ones((node_count, 8))])
    return GraphTables(nodes, edges)


def test_a_batch_offsets_the_nodes_of_the_selected_graphs():
    records = [
        encode_record([(1.0, build_ring_tables(3))], mark_components=True),
        None,
        encode_record(
            [(0.2, build_ring_tables(1)), (0.8, build_ring_tables(2))], mark_components=True
        ),
    ]
    dataset = decode_records(records, 1, np.array([[0.0], [7.0]]))
    assert dataset.node_counts.tolist() == [3, 0, 3]
    graph, batch_index, averaging = dataset[np.array([2, 0])].to_batch()
    assert graph.nodes.tolist() == [[7, 0], [7, 0], [7, 1], [7, 0], [7, 1], [7, 2]]
    assert graph.edge_index.tolist() == [[0, 0], [1, 2], [2, 1], [3, 4], [4, 5], [5, 3]]
    assert graph.component_index.tolist() == [0, 1, 1, 0, 0, 0]
    assert batch_index.tolist() == [0, 0, 0, 1, 1, 1]
    assert_allclose(averaging @ graph.nodes[:, 1], [0.4, 1])


def test_an_edge_to_a_periodic_image_counts_at_both_ends():
    graph = build_neighbour_graph(to_validated_geometry(bulk("Cu")))
    is_nearest = graph.lengths < 2.6
    assert graph.sum_at_nodes(is_nearest) == pytest.approx([12])
    assert graph.build_adjacency_matrix(is_nearest).item() == pytest.approx(12)


def test_labels_and_weights_both_pair_the_mirror_images_of_a_chain():
    chain = Atoms("C5", [(1.4 * index, 0, 0) for index in range(5)])
    graph = build_neighbour_graph(to_validated_geometry(chain))
    features = graph.sum_at_nodes(np.exp(-graph.lengths))[:, None]
    labels = find_equivalent_atoms(graph, features)
    assert_array_equal(labels, [0, 1, 2, 1, 0])
    is_equivalent = labels[:, None] == labels
    expected = is_equivalent / is_equivalent.sum(axis=1)
    assert_allclose(build_equivalence_weights(graph, features), expected, atol=1e-9)
