from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose

from rosa_sklearn.graphs import Graph, GraphDataset
from rosa_sklearn.learners import GraphNetwork
from rosa_sklearn.learners._graph_network import NetworkTape
from rosa_sklearn.learners._optimizers import SOAPOptimizer


def make_random_graph(rng):
    node_count = rng.integers(2, 6)
    edge_index = rng.integers(node_count, size=(2 * node_count, 2)).astype("i4")
    nodes, edges = rng.normal(size=(node_count, 3)), rng.normal(size=(len(edge_index), 2))
    edges[:, 0] = 1
    arrays = nodes, np.full(node_count, 1 / node_count), edges, np.full(edge_index.shape, 0.25)
    nodes, node_weights, edges, weights = (array.astype("f4") for array in arrays)
    node_types, component_index = (
        rng.integers(1, 4, node_count).astype("i4"),
        np.zeros(node_count, "i4"),
    )
    return Graph(node_types, nodes, node_weights, edge_index, edges, weights, component_index)


def mix_graphs(host, dopant, fraction):
    """Return one graph with two components, as for a partially occupied structure."""
    host = host._replace(node_weights=host.node_weights * np.float32(1 - fraction))
    dopant = dopant._replace(
        node_weights=dopant.node_weights * np.float32(fraction),
        edge_index=dopant.edge_index + np.int32(len(host.nodes)),
        component_index=dopant.component_index + 1,
    )
    return Graph._make(map(np.concatenate, zip(host, dopant, strict=True)))


def pack_graphs(graphs):
    sizes = np.array([(len(graph.node_types), len(graph.edge_index)) for graph in graphs])
    return GraphDataset.from_sizes(
        Graph._make(map(np.concatenate, zip(*graphs, strict=True))), sizes
    )


def make_problem(graph_count, seed=0):
    """The target needs the edges: it averages the product of a feature of their two nodes."""
    rng = np.random.default_rng(seed)
    graphs = [make_random_graph(rng) for _ in range(graph_count)]
    y = np.array([g.nodes[g.edge_index, 0].prod(axis=1).mean() for g in graphs], float)
    return pack_graphs(graphs), rng.normal(size=(graph_count, 2)), y


def fit_network(graphs, global_features, y, **params):
    network = GraphNetwork(width=16, n_layers=2, random_state=0, **params)
    return network.fit(graphs, global_features, y, np.ones(len(y)))


@pytest.mark.parametrize("is_mixed", [False, True])
def test_gradients_match_finite_differences(is_mixed):
    graphs, global_features, y = make_problem(8)
    if is_mixed:
        pure = [graphs[row : row + 1].to_batch().graph for row in range(8)]
        graphs = pack_graphs([pure[0], *(mix_graphs(*pair, 0.3) for pair in pairwise(pure))])
    network, rng = fit_network(graphs, global_features, y, n_epochs=2), np.random.default_rng(1)
    batch, features, output_gradient = (
        network._build_batch(graphs),
        network._scale_global_features(global_features),
        rng.normal(size=(8, 1)),
    )
    tape = NetworkTape(network.matrices_)
    tape.backpropagate_gradient(
        network._compute_output(tape, batch, features), output_gradient.astype("f4")
    )
    assert set(tape.parameters) == set(network.matrices_)
    for name, matrix in tape.parameters.items():
        signs = np.where(matrix.gradient < 0, -1, 1)  # or the terms would cancel, down to rounding
        step = (2e-3 * signs * rng.random(signs.shape)).astype("f4")
        forward, backward = (
            network._compute_output(
                NetworkTape(network.matrices_ | {name: matrix.data + s}), batch, features
            ).data
            for s in (step, -step)
        )
        expected = ((forward - backward) * output_gradient).sum() / 2
        assert (matrix.gradient * step).sum() == pytest.approx(expected, rel=0.02, abs=2e-6), name


def test_network_learns_a_target_that_depends_on_edges():
    graphs, global_features, y = make_problem(800)
    predicted = fit_network(graphs[:700], global_features[:700], y[:700], n_epochs=40).predict(
        graphs, global_features
    )
    assert abs(predicted - y)[700:].mean() < 0.5 * abs(y - np.median(y))[700:].mean()


def test_fine_tuning_learns_additional_rows():
    graphs, global_features, y = make_problem(800)
    network = fit_network(graphs[:50], global_features[:50], y[:50], n_epochs=120)
    initial_error = abs(network.predict(graphs, global_features) - y)[50:].mean()
    network.fine_tune_weights(graphs, global_features, y, np.ones(len(y)))
    assert abs(network.predict(graphs, global_features) - y)[50:].mean() < 0.7 * initial_error


def test_network_learns_classes():
    graphs, global_features, y = make_problem(800)
    classes = np.digitize(y, np.quantile(y, [1 / 3, 2 / 3]))
    network = fit_network(
        graphs[:700], global_features[:700], classes[:700], n_classes=3, n_epochs=30
    )
    probabilities = network.predict(graphs[700:], global_features[700:])
    assert_allclose(probabilities.sum(axis=1), 1)
    assert np.mean(probabilities.argmax(axis=1) == classes[700:]) > 0.6


def test_prediction_is_invariant_to_node_order_edge_order_and_batch():
    graphs, global_features, y = make_problem(400)
    network = fit_network(graphs, global_features, y, n_epochs=1)
    graph = graphs[-1:].to_batch().graph
    reordered = graph._replace(
        node_types=graph.node_types[::-1],
        nodes=graph.nodes[::-1],
        edge_index=(len(graph.nodes) - 1 - graph.edge_index)[::-1, ::-1],
        edges=graph.edges[::-1],
    )
    prediction = network.predict(pack_graphs([reordered]), global_features[-1:])
    assert prediction == pytest.approx(network.predict(graphs, global_features)[-1], abs=1e-5)


def test_prediction_is_linear_in_the_weight_of_a_trace_component():
    graphs, global_features, y = make_problem(40)
    network = fit_network(graphs, global_features, y, n_epochs=2)
    network.matrices_["to peak"] *= 20  # as in a trained network, exp of these spans many decades
    host, dopant = (graphs[row : row + 1].to_batch().graph for row in (0, 1))
    mixtures = [mix_graphs(host, dopant, fraction) for fraction in (1e-9, 1e-6, 1e-3, 2e-3)]
    pure, *mixed = network.predict(pack_graphs([host, *mixtures]), global_features[[0] * 5])
    changes = np.array(mixed) - pure
    assert changes[:2] == pytest.approx(0, abs=2e-5)
    assert abs(changes[2]) > 1e-4
    assert changes[3] == pytest.approx(2 * changes[2], rel=0.05)


def test_a_seed_fixes_the_result():
    graphs, global_features, y = make_problem(40)
    first, second = (
        fit_network(graphs, global_features, y, n_epochs=2).predict(graphs, global_features)
        for _ in range(2)
    )
    assert first.tolist() == second.tolist()


def test_soap_solves_an_ill_conditioned_least_squares_problem():
    rng = np.random.default_rng(0)
    X = (
        rng.normal(size=(200, 12))
        * np.logspace(0, -2, 12)
        @ np.linalg.qr(rng.normal(size=(12, 12)))[0]
    )
    solution = rng.normal(size=(12, 4))
    optimizer = SOAPOptimizer(np.zeros((12, 4), "f4"), weight_decay=0)
    for step in range(600):
        gradient = X.T @ X @ (optimizer.parameters - solution) / len(X)
        optimizer.apply_gradient(gradient.astype("f4"), 0.1 * (1 - step / 600))
    assert_allclose(optimizer.parameters, solution, atol=0.02)
