"""A small message-passing network, for graphs that each have a row of global features."""

from collections.abc import Callable
from math import ceil
from typing import Self

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax
from sklearn.base import BaseEstimator
from tqdm import trange

from rosa_sklearn._processes import limit_to_one_thread
from rosa_sklearn.graphs import GraphBatch, GraphDataset
from rosa_sklearn.learners._autodiff import Parameter, Tape, Variable
from rosa_sklearn.learners._optimizers import SOAPOptimizer, compute_learning_rate
from rosa_sklearn.learners._scaler import SoftScaler
from rosa_sklearn.learners._target import TargetScalingMixin, compute_huber_gradient

NODE_TYPE_COUNT = 119
LEARNING_RATE = 8e-3
WARMUP_FRACTION = 0.05
WEIGHT_DECAY = 0.1
GLOBAL_WEIGHT_DECAY = 1.5  # global features identify each training row, so they overfit easily
BATCH_NODE_COUNT = 900
MAX_BATCH_ROWS = 128
MIN_BATCHES_PER_EPOCH = 12
# A small set soon overfits, and a large one is slow.
EPOCHS_BY_LOG10_NODE_COUNT = {2: 10, 3.5: 40, 4.7: 80, 5.3: 36, 5.9: 20}
FINE_TUNING_EPOCH_FRACTION, FINE_TUNING_RATE_FRACTION = 0.25, 0.4  # relative to `fit`
SCALER_SAMPLE_SIZE = 2000  # graphs
# Without it, a feature that symmetry makes 0 in training would be huge in a distorted structure.
MIN_FEATURE_SCALE = 0.03


class GraphNetwork(TargetScalingMixin, BaseEstimator):
    """A message-passing network that predicts from the mean and smooth maximum of its nodes.

    In regression it minimises a nearly absolute error, and respects the target's lower bound as
    `GatedNetwork` does.

    Parameters
    ----------
    n_classes : int
        0 for regression. Otherwise y holds 0, 1, 2…, and `predict` returns their probabilities.
    n_extras : int
        How many of the last global features are a user's inputs. They get an additional layer
        with less weight decay.
    width, n_layers : int
    n_epochs : int, optional
        By default between 10 and 80, according to the number of nodes.
    random_state : int or None
    verbose : int
        Show a progress bar.
    """

    def __init__(
        self,
        n_classes: int = 0,
        n_extras: int = 0,
        width: int = 64,
        n_layers: int = 3,
        n_epochs: int | None = None,
        random_state: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.n_classes = n_classes
        self.n_extras = n_extras
        self.width = width
        self.n_layers = n_layers
        self.n_epochs = n_epochs
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self, graphs: GraphDataset, global_features: np.ndarray, y: np.ndarray, weight: np.ndarray
    ) -> Self:
        """Train from random weights. Every entry of `weight` must be positive."""
        rng = np.random.default_rng(self.random_state)
        sample = rng.permutation(len(y))[:SCALER_SAMPLE_SIZE]
        self.node_scaler_ = _fit_scaler(graphs[sample].to_batch().graph.nodes)
        self.table_scaler_ = _fit_scaler(global_features[sample])
        descriptor_scales = self.table_scaler_.scale_[: global_features.shape[1] - self.n_extras]
        for scales in self.node_scaler_.scale_, descriptor_scales:
            np.maximum(scales, MIN_FEATURE_SCALE, out=scales)
        self.matrices_: dict[str, np.ndarray] = {}
        epoch_count = self._get_epoch_count(graphs)
        self._train_weights(graphs, global_features, y, weight, epoch_count, LEARNING_RATE, rng)
        return self

    def fine_tune_weights(
        self, graphs: GraphDataset, global_features: np.ndarray, y: np.ndarray, weight: np.ndarray
    ) -> Self:
        """Continue training from the fitted weights, for fewer epochs and at a lower rate."""
        epoch_count = ceil(FINE_TUNING_EPOCH_FRACTION * self._get_epoch_count(graphs))
        peak_rate = FINE_TUNING_RATE_FRACTION * LEARNING_RATE
        # A worker may have received the weights as a read-only memory map.
        self.matrices_ = {name: np.array(matrix) for name, matrix in self.matrices_.items()}
        rng = np.random.default_rng(self.random_state)
        self._train_weights(graphs, global_features, y, weight, epoch_count, peak_rate, rng)
        return self

    def predict(self, graphs: GraphDataset, global_features: np.ndarray) -> np.ndarray:
        features = self._scale_global_features(global_features)
        batch_starts = np.flatnonzero(np.diff(graphs.node_counts.cumsum() // BATCH_NODE_COUNT)) + 1
        outputs = []
        with limit_to_one_thread():
            for rows in np.split(np.arange(len(graphs)), batch_starts):
                tape, batch = NetworkTape(self.matrices_), self._build_batch(graphs[rows])
                outputs.append(self._compute_output(tape, batch, features[rows]).data)
        output = np.vstack(outputs, dtype=float)
        return softmax(output, axis=1) if self.n_classes else self._restore_target(output[:, 0])

    def _get_epoch_count(self, graphs: GraphDataset) -> int:
        if self.n_epochs:
            return self.n_epochs
        sizes, epoch_counts = zip(*EPOCHS_BY_LOG10_NODE_COUNT.items(), strict=True)
        return round(np.interp(np.log10(graphs.node_counts.sum()), sizes, epoch_counts))

    def _train_weights(
        self,
        graphs: GraphDataset,
        global_features: np.ndarray,
        y: np.ndarray,
        weight: np.ndarray,
        epoch_count: int,
        peak_rate: float,
        rng: np.random.Generator,
    ) -> None:
        compute_loss_gradient = self._create_loss_gradient(y, weight / weight.mean())
        features = self._scale_global_features(global_features)
        batch_count = max(
            int(graphs.node_counts.sum()) // BATCH_NODE_COUNT,
            ceil(len(y) / MAX_BATCH_ROWS),
            MIN_BATCHES_PER_EPOCH,
        )
        batch_count = min(batch_count, len(y))
        optimizers: dict[str, SOAPOptimizer] = {}
        with limit_to_one_thread():
            for epoch in trange(epoch_count, desc="graph network", disable=not self.verbose):
                batches = np.array_split(rng.permutation(len(y)), batch_count)
                for step, rows in enumerate(batches, start=epoch * batch_count + 1):
                    tape, batch = NetworkTape(self.matrices_, rng), self._build_batch(graphs[rows])
                    output = self._compute_output(tape, batch, features[rows])
                    tape.backpropagate_gradient(output, compute_loss_gradient(output.data, rows))
                    progress = step / (epoch_count * batch_count + 1)
                    rate = compute_learning_rate(peak_rate, progress, WARMUP_FRACTION)
                    for name, matrix in tape.parameters.items():
                        if name not in optimizers:
                            optimizers[name] = SOAPOptimizer(matrix.data, _get_weight_decay(name))
                        optimizers[name].apply_gradient(matrix.gradient, rate)

    def _create_loss_gradient(
        self, y: np.ndarray, weight: np.ndarray
    ) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        """Return a function of a batch's outputs and row indices that gives the loss's gradient."""
        weight = weight.astype(np.float32)
        if self.n_classes:
            one_hot_targets = np.eye(self.n_classes, dtype=np.float32)[y]
            return lambda output, rows: (
                (softmax(output, axis=1) - one_hot_targets[rows]) * (weight[rows, None] / len(rows))
            )
        y = self._standardise_target(y, weight)
        y, is_at_lower_bound = y.astype(np.float32), self._find_rows_at_lower_bound(y)
        return lambda output, rows: compute_huber_gradient(
            output, y[rows], weight[rows], is_at_lower_bound[rows]
        )

    def _scale_global_features(self, global_features: np.ndarray) -> np.ndarray:
        return self.table_scaler_.transform(global_features).astype(np.float32)

    def _build_batch(self, graphs: GraphDataset) -> GraphBatch:
        batch = graphs.to_batch()
        batch.graph.nodes[:] = self.node_scaler_.transform(batch.graph.nodes.astype(float))
        return batch

    def _compute_output(
        self, tape: NetworkTape, batch: GraphBatch, features: np.ndarray
    ) -> Variable:
        """Run the forward pass. Layer names are keys of `matrices_`, which model files store."""
        graph, batch_index, averaging = batch.graph, batch.batch_index, batch.averaging
        nodes, edges, global_features = (
            Variable(x, requires_gradient=False) for x in (graph.nodes, graph.edges, features)
        )

        def apply_linear(
            name: str, x: Variable, gain: float = 1.0, width: int = self.width
        ) -> Variable:
            return tape.multiply_matrices(x, tape.get_matrix(name, x.data.shape[1], width, gain))

        global_terms = [apply_linear("table to nodes", global_features, 0.3)]
        if self.n_extras:
            extras = Variable(features[:, -self.n_extras :], requires_gradient=False)
            global_terms.append(apply_linear("extras", extras, 0.5))
        state = tape.activate_sum(
            "start",
            apply_linear("nodes", nodes),
            tape.embed_indices(
                tape.get_matrix("kinds", NODE_TYPE_COUNT, self.width, 0), graph.node_types
            ),
            tape.gather_rows(tape.add_terms(*global_terms), batch_index),
        )
        for layer in range(self.n_layers):
            messages = tape.pass_messages(
                graph,
                receiver=apply_linear(f"own {layer}", state),
                sender=apply_linear(f"other {layer}", state),
                shift=apply_linear(f"shift {layer}", edges),
                gate=apply_linear(f"gate {layer}", edges),
            )
            graph_state = apply_linear(
                f"whole {layer}", tape.multiply_sparse(averaging, state), 0.5
            )
            context = tape.gather_rows(graph_state, batch_index)
            hidden = tape.activate_sum(
                str(layer),
                apply_linear(f"sums {layer}", messages),
                apply_linear(f"state {layer}", state),
                context,
            )
            state = tape.add_terms(state, apply_linear(f"change {layer}", hidden, 0.5))

        mean = tape.multiply_sparse(
            averaging, tape.activate_sum("to mean", apply_linear("to mean", state))
        )
        maximum = _pool_smooth_maximum(tape, batch, apply_linear("to peak", state))
        head_width, output_count = 3 * self.width // 2, self.n_classes or 1
        hidden = tape.activate_sum(
            "end",
            apply_linear("mean", mean, 1.0, head_width),
            apply_linear("peak", maximum, 0.5, head_width),
            apply_linear("table", global_features, 0.3, head_width),
        )
        return tape.add_terms(
            apply_linear("out", hidden, 0.3, output_count),
            apply_linear("skip", mean, 0.3, output_count),
        )


class NetworkTape(Tape):
    """A tape that looks up matrices by name. Given `rng`, it initialises those that are missing."""

    def __init__(
        self, matrices: dict[str, np.ndarray], rng: np.random.Generator | None = None
    ) -> None:
        super().__init__()
        self._matrices, self._rng = matrices, rng
        self.parameters: dict[str, Parameter] = {}

    def get_matrix(self, name: str, row_count: int, column_count: int, gain: float) -> Parameter:
        """Return the named matrix. `gain` scales the standard deviation of its initial values."""
        shape = row_count, column_count
        if self._rng and name not in self._matrices:
            deviation = 1.2 * gain / row_count**0.5
            self._matrices[name] = self._rng.normal(0, deviation, shape).astype(np.float32)
        # The kernels do not check bounds, so reshape must reject the array of a corrupt model file.
        matrix = Parameter(np.asarray(self._matrices[name], np.float32).reshape(shape))
        self.parameters[name] = matrix
        return matrix

    def activate_sum(self, name: str, *terms: Variable) -> Variable:
        total = self.add_terms(*terms)
        bias = self.get_matrix(f"bias {name}", 1, total.data.shape[1], 0)
        return self.apply_algebraic_silu(total, bias)


def _pool_smooth_maximum(tape: Tape, batch: GraphBatch, x: Variable) -> Variable:
    """Take the log-sum-exp over each component's nodes, then the weighted mean of the components.

    Over a whole graph, one large value would dominate however small its node's weight: a trace of
    a dopant would count as much as the host.
    """
    graph = batch.graph
    if not graph.component_index.any():
        return tape.pool_log_sum_exp(batch.averaging, x)
    is_start = np.diff([batch.batch_index, graph.component_index], prepend=-1).any(axis=0)
    starts, node_count = np.flatnonzero(is_start), len(is_start)
    component_weights = np.add.reduceat(graph.node_weights, starts)
    node_weights = graph.node_weights / component_weights[is_start.cumsum() - 1]
    node_averaging = csr_array((node_weights, np.arange(node_count), np.append(starts, node_count)))
    component_averaging = csr_array(
        (component_weights, (batch.batch_index[starts], np.arange(len(starts)))),
        shape=(batch.averaging.shape[0], len(starts)),
    )
    return tape.multiply_sparse(component_averaging, tape.pool_log_sum_exp(node_averaging, x))


def _fit_scaler(features: np.ndarray) -> SoftScaler:
    return SoftScaler().set_output(transform="default").fit(features)


def _get_weight_decay(matrix_name: str) -> float:
    if matrix_name.startswith("bias"):
        return 0
    return GLOBAL_WEIGHT_DECAY if matrix_name.startswith("table") else WEIGHT_DECAY
