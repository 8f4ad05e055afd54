"""The message-passing layers of the pretrained networks, as `Layer` in `tools/relaxer_model.py`.

Each atom has a scalar state, and channels of dipole (3) and quadrupole (5) moments. A message reads
the moments' projections on its edge, which gives it angular information.
"""

import numpy as np

from rosa_sklearn._compile import in_place_kernel, kernel
from rosa_sklearn.learners import evaluate_algebraic_silu
from rosa_sklearn.pretrained._relaxation_graph import RelaxationGraph

type Weights = dict[str, np.ndarray]

_MESSAGE_SCALE, _MOMENT_SCALE = 1 / 8, np.float32(3)


def run_layers(
    weights: Weights, state: np.ndarray, edge_features: np.ndarray, graph: RelaxationGraph
) -> tuple[np.ndarray, np.ndarray]:
    """Return the atoms' final states and moments. All arrays are in single precision.

    The sizes follow from the shapes in `weights`, which the caller must have validated. The width
    must be a multiple of the number of moment channels, and at least four times as large.
    """
    layer_count, channel_count, _ = weights["moment"].shape
    edge_weights = (_MESSAGE_SCALE * graph.edge_weights).astype(np.float32)
    node_weights = graph.node_weights.astype(np.float32)
    moments = np.zeros((len(state), 8, channel_count), np.float32)
    for layer in range(layer_count):
        update_inputs = _pass_messages(
            graph.edge_index,
            edge_weights,
            graph.harmonics,
            state,
            np.dot(state, weights["node"][layer]),
            np.dot(edge_features, weights["edge"][layer]),
            np.dot(moments.reshape(-1, channel_count), weights["moment"][layer]),
            moments,
            (False,) * channel_count,
            (False,) * (state.shape[1] // channel_count),
        )
        context = np.dot(np.dot(node_weights, state), weights["context"][layer])
        hidden = np.dot(update_inputs, weights["hidden"][layer])
        _activate_rows(hidden, context + weights["context_bias"][layer])
        state = state + np.dot(hidden, weights["update"][layer])
    return state, moments


@kernel
def _pass_messages(
    edge_index: np.ndarray,
    edge_weights: np.ndarray,
    harmonics: np.ndarray,
    state: np.ndarray,
    node_terms: np.ndarray,
    edge_terms: np.ndarray,
    moment_terms: np.ndarray,
    moments: np.ndarray,
    channels: tuple,
    blocks: tuple,
) -> np.ndarray:
    """Add the messages' moments to `moments`. Return each state, message sum and moment norm.

    The two halves of `node_terms` and `moment_terms` are for a receiver and a sender, and those of
    `edge_terms` are a shift and a gate. `moment_terms` has eight rows for each atom.

    Only the lengths of `channels` and `blocks` are read. A tuple's length is a compile-time
    constant, so the short loops are unrolled into vector instructions.
    """
    k, width = len(channels), len(channels) * len(blocks)
    result = np.zeros((len(state), 2 * width + 2 * k), np.float32)
    message, harmonic = np.empty(width, np.float32), np.empty(8, np.float32)
    for edge in range(len(harmonics)):
        for side in range(2):
            i, j = np.uint64(edge_index[side, edge]), np.uint64(edge_index[1 - side, edge])
            for m in range(8):
                harmonic[m] = -harmonics[edge, m] if side and m < 3 else harmonics[edge, m]
            for c in range(width):
                message[c] = node_terms[i, c] + node_terms[j, width + c] + edge_terms[edge, c]
            for m in range(8):
                offset = 0 if m < 3 else k
                row_i, row_j = np.uint64(8 * i + m), np.uint64(8 * j + m)
                for c in range(k):
                    message[offset + c] += harmonic[m] * moment_terms[row_i, c]
                for c in range(k):
                    sender_term = harmonic[m] * moment_terms[row_j, k + c]
                    message[2 * k + offset + c] += sender_term
            weight = edge_weights[side, edge]
            for c in range(width):
                gate = weight * edge_terms[edge, width + c]
                message[c] = gate * evaluate_algebraic_silu(message[c])[0]
                result[i, width + c] += message[c]
            for m in range(8):
                offset = width - (2 * k if m < 3 else k)
                for c in range(k):
                    moments[i, m, c] += _MOMENT_SCALE * harmonic[m] * message[offset + c]
    for atom in range(len(state)):
        for c in range(width):
            result[atom, c] = state[atom, c]
        for m in range(8):
            offset = 2 * width + (0 if m < 3 else k)
            for c in range(k):
                result[atom, offset + c] += moments[atom, m, c] * moments[atom, m, c]
        for c in range(2 * width, 2 * width + 2 * k):
            result[atom, c] = np.sqrt(result[atom, c] + np.float32(0.01))
    return result


@in_place_kernel
def _activate_rows(values: np.ndarray, bias: np.ndarray) -> None:
    for i in range(len(values)):
        for c in range(len(bias)):
            values[i, c] = evaluate_algebraic_silu(values[i, c] + bias[c])[0]
