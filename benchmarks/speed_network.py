"""Time the graph network's gradient against that of the same network in JAX, on one core.

Run ``taskset -c 0 python -m benchmarks.speed_network DATA_DIRECTORY``, with JAX installed. JAX gets
batches padded to one shape, so that it compiles once, and neither that nor the padding is timed.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.ops import segment_sum
from threadpoolctl import threadpool_limits

from benchmarks._common import (
    OUTPUT_DIRECTORY,
    build_argument_parser,
    load_dataset,
    measure_wall_seconds,
    print_table,
)
from rosa_sklearn import ROSAFeaturizer
from rosa_sklearn.featurizers import featurize_structures
from rosa_sklearn.learners._graph_network import GraphNetwork, NetworkTape

BATCH_ROWS = {"mp_gap_eform": 96, "matbench_perovskites": 128, "qm9": 52}
BATCH_COUNT = 10


def apply_algebraic_silu(x):
    return x * (0.5 + 0.5 * x / jnp.sqrt(x * x + 2))


def sum_jax_outputs(matrices, graph, batch_index, global_features):
    """Return the sum of the outputs. Padded nodes and edges have a weight of 0."""

    def pool_mean(x):
        return segment_sum(
            x * graph.node_weights[:, None],
            batch_index,
            len(global_features),
            indices_are_sorted=True,
        )

    start = (
        graph.nodes @ matrices["nodes"]
        + matrices["kinds"][graph.node_types]
        + matrices["bias start"]
    )
    state = apply_algebraic_silu(
        start + (global_features @ matrices["table to nodes"])[batch_index]
    )
    for n in range(3):
        receiver, sender = state @ matrices[f"own {n}"], state @ matrices[f"other {n}"]
        shift, gate = graph.edges @ matrices[f"shift {n}"], graph.edges @ matrices[f"gate {n}"]
        sums = 0
        for i, j, weight in zip(
            graph.edge_index.T, graph.edge_index.T[::-1], graph.weights.T, strict=True
        ):
            messages = (
                weight[:, None] * gate * apply_algebraic_silu(receiver[i] + sender[j] + shift)
            )
            sums += segment_sum(messages, i, len(state))
        preactivation = (
            sums @ matrices[f"sums {n}"] + state @ matrices[f"state {n}"] + matrices[f"bias {n}"]
        )
        state += (
            apply_algebraic_silu(
                preactivation + (pool_mean(state) @ matrices[f"whole {n}"])[batch_index]
            )
            @ matrices[f"change {n}"]
        )
    average = pool_mean(
        apply_algebraic_silu(state @ matrices["to mean"] + matrices["bias to mean"])
    )
    maximum = jnp.log(pool_mean(jnp.exp(jnp.clip(state @ matrices["to peak"], -30, 30))))
    hidden = apply_algebraic_silu(
        average @ matrices["mean"]
        + maximum @ matrices["peak"]
        + global_features @ matrices["table"]
        + matrices["bias end"]
    )
    return (hidden @ matrices["out"] + average @ matrices["skip"]).sum()


def pad_batches(batches):
    max_sizes = np.max([[len(x) for x in (*b.graph, b.batch_index)] for b, _ in batches], axis=0)
    for batch, global_features in batches:
        *fields, batch_index = (
            np.pad(x, [(0, size - len(x))] + [(0, 0)] * (x.ndim - 1), mode)
            for x, size, mode in zip(
                (*batch.graph, batch.batch_index),
                max_sizes,
                ["constant"] * 6 + ["edge"],
                strict=True,
            )
        )
        yield jax.device_put((batch.graph._make(fields), batch_index, global_features))


def measure_data_set(data_directory, name, size):
    structures = load_dataset(data_directory, name)["structure"][: size * BATCH_COUNT]
    rosa = ROSAFeaturizer(memory=OUTPUT_DIRECTORY / "features")
    features = featurize_structures(rosa, structures, skip_errors=False, graphs=True)
    graphs, global_features = features.graphs, features.table
    network = GraphNetwork(n_epochs=1).fit(
        graphs, global_features, global_features.std(axis=1), np.ones(len(global_features))
    )
    batch_rows = np.split(np.arange(len(global_features)), BATCH_COUNT)
    batches = [
        (network._build_batch(graphs[rows]), network._scale_global_features(global_features[rows]))
        for rows in batch_rows
    ]

    def compute_numba_gradient():
        for batch, rows in batches:
            tape = NetworkTape(network.matrices_)
            tape.backpropagate_gradient(
                network._compute_output(tape, batch, rows), np.ones((size, 1), np.float32)
            )
        return {name: matrix.gradient for name, matrix in tape.parameters.items()}

    gradient, inputs = jax.jit(jax.grad(sum_jax_outputs)), list(pad_batches(batches))
    matrices = jax.device_put(network.matrices_)

    def compute_jax_gradient():
        return [jax.block_until_ready(gradient(matrices, *batch)) for batch in inputs][-1]

    actual, expected = compute_numba_gradient(), compute_jax_gradient()
    error = max(abs(actual[key] - x).max() / abs(x).max() for key, x in expected.items())
    nodes = graphs.node_counts.sum()
    numba_time, jax_time = (
        1e6 * min(measure_wall_seconds(function) for _ in range(5)) / nodes
        for function in (compute_numba_gradient, compute_jax_gradient)
    )
    return (
        name,
        f"{jax_time:.1f}",
        f"{numba_time:.1f}",
        f"{jax_time / numba_time:.1f}×",
        f"{error:.0e}",
    )


if __name__ == "__main__":
    data_directory = build_argument_parser(__doc__).parse_args().data
    header = ["structures", "JAX, µs a node", "ours", "speed-up", "largest relative difference"]
    with threadpool_limits(1):
        print_table(
            header, (measure_data_set(data_directory, *pair) for pair in BATCH_ROWS.items())
        )
