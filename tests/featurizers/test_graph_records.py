import numpy as np
import pytest
from ase.build import bulk, molecule
from numpy.testing import assert_allclose

from rosa_sklearn import clear_cache, make_featurizer
from rosa_sklearn.featurizers import featurize_structures
from rosa_sklearn.featurizers.sites import _graph_record
from rosa_sklearn.graphs._records import _MESSAGE_NORMALISER
from tests.featurizers.samples import build_shared_site_crystal


def build_graph(structure, **rosa_parameters):
    featurizer = make_featurizer()
    featurizer.set_params(**{f"rosa__{name}": value for name, value in rosa_parameters.items()})
    features = featurize_structures(featurizer, [structure], skip_errors=False, graphs=True)
    return features.graphs.arrays


def sum_messages(graph):
    """Return each node's weighted sum of its edges' features and its neighbours' types."""
    sums = np.zeros((len(graph.nodes), graph.edges.shape[1] + 1))
    for side in 0, 1:
        messages = np.column_stack([graph.edges, graph.node_types[graph.edge_index[:, 1 - side]]])
        np.add.at(sums, graph.edge_index[:, side], graph.weights[:, side, None] * messages)
    return sums


def test_a_graph_has_one_node_for_each_class_of_equivalent_atoms_and_all_their_bonds():
    fluorite = build_graph(bulk("CaF2", "fluorite", a=5.46, cubic=True))
    node_weights = dict(zip(fluorite.node_types, fluorite.node_weights, strict=True))
    assert node_weights == pytest.approx({20: 1 / 3, 9: 2 / 3})
    shortest = np.flatnonzero(fluorite.edges[:, 4] > 0.8)[-1]  # the bin around 2.5 Å
    elements = fluorite.node_types[fluorite.edge_index[shortest]]
    neighbour_counts = fluorite.weights[shortest] * _MESSAGE_NORMALISER
    assert dict(zip(elements, neighbour_counts, strict=True)) == pytest.approx({20: 8, 9: 4})
    assert sorted(build_graph(molecule("CH3CH2OH")).node_types) == [1, 1, 1, 1, 6, 6, 8]


def test_merging_equivalent_atoms_preserves_features_and_messages(monkeypatch):
    crystal = bulk("MgF2", "fluorite", a=4.9)
    merged = build_graph(crystal)
    clear_cache()
    monkeypatch.setattr(
        _graph_record, "find_equivalent_atoms", lambda graph, _: np.arange(graph.node_count)
    )
    unmerged = build_graph(crystal)
    clear_cache()
    assert (len(merged.nodes), len(unmerged.nodes)) == (2, 3)
    indices = [list(merged.node_types).index(number) for number in unmerged.node_types]
    assert_allclose(unmerged.nodes, merged.nodes[indices], atol=2e-3)
    assert_allclose(sum_messages(unmerged), sum_messages(merged)[indices], atol=2e-3)


def test_ordered_cells_are_components_whose_weights_are_the_occupancies():
    alloy = build_shared_site_crystal({"Cu": 0.25, "Zn": 0.75})
    graph = build_graph(alloy)
    # Each of the two cells is filled with two integer electron counts.
    assert graph.component_index.tolist() == [0, 0, 1, 1, 2, 2, 3, 3]
    assert_allclose(*graph.component_index[graph.edge_index].T)
    component_weights = np.bincount(graph.component_index, graph.node_weights)
    for number, occupancy in (29, 0.25), (30, 0.75):
        components = graph.component_index[graph.node_types == number]
        assert component_weights[components].sum() == pytest.approx(occupancy)
    assert not build_graph(alloy, definition=1).component_index.any()


def test_a_trace_dopant_leaves_the_host_component_unchanged():
    pure, doped = (
        build_graph(build_shared_site_crystal("Cu")),
        build_graph(build_shared_site_crystal({"Cu": 1 - 1e-6, "Fe": 1e-6})),
    )
    is_host = doped.node_weights > 0.1
    assert_allclose(doped.nodes[is_host], pure.nodes, atol=2e-3)
    assert_allclose(sum_messages(doped)[is_host], sum_messages(pure), atol=2e-3)
