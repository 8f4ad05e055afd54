"""A small multilayer perceptron, trained on the absolute error."""

from itertools import pairwise

import numpy as np

from rosa_sklearn.learners._autodiff import Parameter, Tape, Variable
from rosa_sklearn.learners._base import BaseRegressor
from rosa_sklearn.learners._optimizers import AdamOptimizer, AdamSettings, compute_learning_rate
from rosa_sklearn.learners._target import compute_huber_gradient

ADAM_SETTINGS = AdamSettings(beta1=0.9, beta2=0.97, epsilon=1e-8, correct_bias=False)
LEARNING_RATE = 5e-3
WARMUP_FRACTION = 0.1
GATE_RATE_MULTIPLIER = 15
GATE_WEIGHT_DECAY = 0.1


class GatedNetwork(BaseRegressor):
    """A SiLU perceptron with a learnt scale factor, or gate, on each column of scaled inputs.

    Unlike scikit-learn's `MLPRegressor`, it minimises a nearly absolute error, and is not
    penalised for predicting below a target's lower bound, so it can predict exactly 0.

    Parameters
    ----------
    hidden : tuple of int
        Widths of the hidden layers.
    n_steps : int
        Steps of AdamW.
    batch_size : int
    weight_decay : float
    random_state : int, RandomState or None
    """

    def __init__(
        self,
        hidden: tuple[int, ...] = (64, 64),
        n_steps: int = 1500,
        batch_size: int = 48,
        weight_decay: float = 0.7,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.hidden = hidden
        self.n_steps = n_steps
        self.batch_size = batch_size
        self.weight_decay = weight_decay
        self.random_state = random_state

    def _fit_standardised(
        self, X: np.ndarray, y: np.ndarray, weight: np.ndarray, rng: np.random.Generator
    ) -> None:
        is_at_lower_bound = self._find_rows_at_lower_bound(y)
        X, y, weight = (array.astype(np.float32, order="C") for array in (X, y, weight))
        shapes = list(pairwise((X.shape[1], *self.hidden, 1)))
        # All the layers are views of one array, which a single call of the optimizer updates.
        layers = Parameter(np.zeros(sum((rows + 1) * width for rows, width in shapes), np.float32))
        arrays, gradients = (_split_layers(flat, shapes) for flat in (layers.data, layers.gradient))
        self.coefs_, self.intercepts_ = arrays[::2], [bias[0] for bias in arrays[1::2]]
        for coef in self.coefs_:
            coef[:] = rng.normal(0, 0.5 / len(coef) ** 0.5, coef.shape)
        self.gates_ = np.ones(X.shape[1], np.float32)
        gates = Parameter(self.gates_)
        parameters = [gates, *map(Parameter, arrays, gradients, strict=True)]
        gate_optimizer = AdamOptimizer(gates.data.size, ADAM_SETTINGS)
        layer_optimizer = AdamOptimizer(layers.data.size, ADAM_SETTINGS)

        tape = Tape()
        batches = rng.integers(len(X), size=(self.n_steps, self.batch_size))
        for step, rows in enumerate(batches, start=1):
            output = compute_perceptron_output(tape, X.take(rows, axis=0), parameters)
            loss_gradient = compute_huber_gradient(
                output.data, y[rows], weight[rows], is_at_lower_bound[rows]
            )
            tape.backpropagate_gradient(output, loss_gradient)
            rate = compute_learning_rate(LEARNING_RATE, step / self.n_steps, WARMUP_FRACTION)
            gate_rate = GATE_RATE_MULTIPLIER * rate
            gate_optimizer.apply_gradient(gates.data, gates.gradient, gate_rate, GATE_WEIGHT_DECAY)
            layer_optimizer.apply_gradient(layers.data, layers.gradient, rate, self.weight_decay)

    def _predict_standardised(self, X: np.ndarray) -> np.ndarray:
        return compute_perceptron_output(Tape(), X, self._create_parameters()).data[:, 0]

    def _create_parameters(self) -> list[Parameter]:
        """Return views of the gates, then of each layer's matrix and bias."""
        parameters = [Parameter(self.gates_)]
        for coef, intercept in zip(self.coefs_, self.intercepts_, strict=True):
            # The kernels do not check bounds, so reshape must reject a corrupt model file's array.
            parameters += Parameter(coef), Parameter(intercept.reshape(1, coef.shape[1]))
        return parameters


def compute_perceptron_output(tape: Tape, X: np.ndarray, parameters: list[Parameter]) -> Variable:
    output = tape.multiply_gated(X, parameters[0], parameters[1])
    for k in range(2, len(parameters) - 1, 2):
        output = tape.multiply_matrices(tape.apply_silu(output, parameters[k]), parameters[k + 1])
    return tape.add_bias(output, parameters[-1])


def _split_layers(flat: np.ndarray, shapes: list[tuple[int, int]]) -> list[np.ndarray]:
    """Return views of `flat`: a matrix of each shape, each followed by its one-row bias."""
    views: list[np.ndarray] = []
    start = 0
    for row_count, width in shapes:
        block = flat[start : start + (row_count + 1) * width].reshape(-1, width)
        views += block[:-1], block[-1:]
        start += block.size
    return views
