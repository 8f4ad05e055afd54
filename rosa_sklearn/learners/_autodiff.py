"""Reverse-mode automatic differentiation of the operations that the two networks use.

`benchmarks/speed_network.py` times the graph network's gradient against JAX's.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from rosa_sklearn._compile import in_place_kernel
from rosa_sklearn.graphs import Graph

type Backward = Callable[[np.ndarray], None]

_HALF, _ONE, _TWO = np.float32(0.5), np.float32(1), np.float32(2)
_MAX_EXPONENT = 30  # keeps exp finite in single precision


class Variable:
    """An array and, after backpropagation, the gradient of the loss with respect to it."""

    __slots__ = "data", "gradient", "requires_gradient"

    def __init__(self, data: np.ndarray, requires_gradient: bool = True) -> None:
        self.data, self.requires_gradient = data, requires_gradient
        self.gradient: np.ndarray = None  # type: ignore[assignment]

    def accumulate_gradient(self, gradient: np.ndarray) -> None:
        # Not in place, since a sum passes the same array to all its terms.
        self.gradient = gradient if self.gradient is None else self.gradient + gradient


class Parameter:
    """Trainable weights that one operation of a tape reads, and whose gradient it overwrites."""

    __slots__ = "data", "gradient"

    def __init__(self, data: np.ndarray, gradient: np.ndarray | None = None) -> None:
        self.data = data
        self.gradient = np.empty(data.shape, data.dtype) if gradient is None else gradient


class Tape:
    """Evaluates each operation eagerly, and records its backward function.

    Variables are matrices with a row for each sample, node or edge. A bias has one row.
    """

    def __init__(self) -> None:
        self._operations: list[tuple[Variable, Backward]] = []

    def backpropagate_gradient(self, output: Variable, gradient: np.ndarray) -> None:
        """Propagate the gradient with respect to `output` to every variable, and clear the tape."""
        output.accumulate_gradient(gradient)
        while self._operations:
            result, backward = self._operations.pop()
            backward(result.gradient)

    def _record_operation(self, data: np.ndarray, backward: Backward) -> Variable:
        result = Variable(data)
        self._operations.append((result, backward))
        return result

    def multiply_matrices(self, x: Variable, matrix: Parameter) -> Variable:
        def backward(gradient: np.ndarray) -> None:
            np.dot(x.data.T, gradient, matrix.gradient)
            if x.requires_gradient:
                x.accumulate_gradient(np.dot(gradient, matrix.data.T))

        return self._record_operation(np.dot(x.data, matrix.data), backward)

    def multiply_gated(self, inputs: np.ndarray, gates: Parameter, matrix: Parameter) -> Variable:
        """Return `(inputs * gates) @ matrix`, where `gates` is a vector and `inputs` a constant."""

        def backward(gradient: np.ndarray) -> None:
            # Without the gates, this one wide product gives both gradients.
            np.dot(inputs.T, gradient, matrix.gradient)
            _backpropagate_gates(matrix.data, gates.data, matrix.gradient, gates.gradient)

        return self._record_operation(np.dot(inputs * gates.data, matrix.data), backward)

    def multiply_sparse(self, weights: csr_array, x: Variable) -> Variable:
        """Return weighted sums of the rows of `x`."""
        return self._record_operation(
            weights @ x.data, lambda gradient: x.accumulate_gradient(weights.T @ gradient)
        )

    def gather_rows(self, x: Variable, row_indices: np.ndarray) -> Variable:
        def backward(gradient: np.ndarray) -> None:
            totals = np.zeros_like(x.data)
            _scatter_add_rows(gradient, row_indices, totals)
            x.accumulate_gradient(totals)

        return self._record_operation(x.data.take(row_indices, axis=0), backward)

    def embed_indices(self, embeddings: Parameter, indices: np.ndarray) -> Variable:
        def backward(gradient: np.ndarray) -> None:
            embeddings.gradient.fill(0)
            _scatter_add_rows(gradient, indices, embeddings.gradient)

        return self._record_operation(embeddings.data.take(indices, axis=0), backward)

    def add_terms(self, *terms: Variable) -> Variable:
        def backward(gradient: np.ndarray) -> None:
            for term in terms:
                term.accumulate_gradient(gradient)

        total = sum((term.data for term in terms[1:]), terms[0].data)
        return self._record_operation(total, backward)

    def add_bias(self, x: Variable, bias: Parameter) -> Variable:
        def backward(gradient: np.ndarray) -> None:
            x.accumulate_gradient(gradient)
            np.add.reduce(gradient, out=bias.gradient[0])

        return self._record_operation(x.data + bias.data, backward)

    def apply_silu(self, x: Variable, bias: Parameter) -> Variable:
        """Return SiLU(x + bias)."""
        values = np.empty(x.data.shape, x.data.dtype)
        _halve_biased_rows(x.data, bias.data, values)
        derivatives = np.tanh(values)  # NumPy's tanh is vectorised, unlike Numba's
        _evaluate_silu(values.ravel(), derivatives.ravel())
        return self._record_activation(x, bias, values, derivatives)

    def apply_algebraic_silu(self, x: Variable, bias: Parameter) -> Variable:
        """Return `evaluate_algebraic_silu(x + bias)`, in single precision."""
        values, derivatives = np.empty((2, *x.data.shape), np.float32)
        _evaluate_algebraic_silu_rows(x.data, bias.data, values, derivatives)
        return self._record_activation(x, bias, values, derivatives)

    def _record_activation(
        self, x: Variable, bias: Parameter, values: np.ndarray, derivatives: np.ndarray
    ) -> Variable:
        def backward(gradient: np.ndarray) -> None:
            _backpropagate_activation(gradient, derivatives, bias.gradient)
            x.accumulate_gradient(derivatives)

        return self._record_operation(values, backward)

    def pool_log_sum_exp(self, weights: csr_array, x: Variable) -> Variable:
        """Return log(weights @ exp(x)), a smooth maximum over each row of `weights`."""
        exponentials = np.exp(np.clip(x.data, -_MAX_EXPONENT, _MAX_EXPONENT))
        means = weights @ exponentials

        def backward(gradient: np.ndarray) -> None:
            x.accumulate_gradient((weights.T @ (gradient / means)) * exponentials)

        return self._record_operation(np.log(means), backward)

    def pass_messages(
        self, graph: Graph, receiver: Variable, sender: Variable, shift: Variable, gate: Variable
    ) -> Variable:
        """For each node i, sum weight × gate × f(receiverᵢ + senderⱼ + shift) over edges (i, j)."""
        inputs = receiver, sender, shift, gate
        arrays = graph.edge_index, graph.weights, *(x.data for x in inputs)
        sums = np.zeros_like(receiver.data)
        _sum_messages(*arrays, sums)

        def backward(gradient: np.ndarray) -> None:
            input_gradients = [np.zeros_like(x.data) for x in inputs]
            _backpropagate_messages(*arrays, gradient, *input_gradients)
            for x, input_gradient in zip(inputs, input_gradients, strict=True):
                x.accumulate_gradient(input_gradient)

        return self._record_operation(sums, backward)


@in_place_kernel
def evaluate_algebraic_silu(x: float) -> tuple[float, float]:
    """Return f = x (1 + x / √(x² + 2)) / 2 and f′. It resembles SiLU but needs no exponential."""
    inverse_root = _ONE / np.sqrt(x * x + _TWO)
    sigmoid = _HALF + _HALF * x * inverse_root
    return x * sigmoid, sigmoid + x * inverse_root * inverse_root * inverse_root


@in_place_kernel
def _evaluate_algebraic_silu_rows(
    x: np.ndarray, bias: np.ndarray, values: np.ndarray, derivatives: np.ndarray
) -> None:
    for i in range(len(x)):
        for c in range(bias.shape[1]):
            values[i, c], derivatives[i, c] = evaluate_algebraic_silu(x[i, c] + bias[0, c])


@in_place_kernel
def _halve_biased_rows(x: np.ndarray, bias: np.ndarray, halves: np.ndarray) -> None:
    for i in range(len(x)):
        for c in range(x.shape[1]):
            halves[i, c] = _HALF * (x[i, c] + bias[0, c])


@in_place_kernel
def _evaluate_silu(halves: np.ndarray, tangents: np.ndarray) -> None:
    """Overwrite x / 2 with SiLU(x), and tanh(x / 2) with the derivative of SiLU."""
    for i in range(len(halves)):
        value = halves[i] * (_ONE + tangents[i])
        halves[i] = value
        tangents[i] = _HALF * (_ONE + tangents[i] + value * (_ONE - tangents[i]))


@in_place_kernel
def _backpropagate_activation(
    gradient: np.ndarray, derivatives: np.ndarray, bias_gradient: np.ndarray
) -> None:
    """Multiply `derivatives` by `gradient` in place, and sum its rows into `bias_gradient`."""
    for c in range(derivatives.shape[1]):
        bias_gradient[0, c] = 0
    for i in range(len(derivatives)):
        for c in range(derivatives.shape[1]):
            derivatives[i, c] *= gradient[i, c]
            bias_gradient[0, c] += derivatives[i, c]


@in_place_kernel
def _backpropagate_gates(
    matrix: np.ndarray, gates: np.ndarray, matrix_gradient: np.ndarray, gate_gradient: np.ndarray
) -> None:
    """Fill `gate_gradient`, and multiply the ungated `matrix_gradient` by the gates in place."""
    for i in range(len(gates)):
        gate, total = gates[i], gates.dtype.type(0)
        for j in range(matrix.shape[1]):
            total += matrix_gradient[i, j] * matrix[i, j]
            matrix_gradient[i, j] *= gate
        gate_gradient[i] = total


@in_place_kernel
def _scatter_add_rows(values: np.ndarray, row_indices: np.ndarray, totals: np.ndarray) -> None:
    for i in range(len(row_indices)):
        row = row_indices[i]
        for c in range(values.shape[1]):
            totals[row, c] += values[i, c]


@in_place_kernel
def _sum_messages(
    edge_index: np.ndarray,
    weights: np.ndarray,
    receiver: np.ndarray,
    sender: np.ndarray,
    shift: np.ndarray,
    gate: np.ndarray,
    sums: np.ndarray,
) -> None:
    for edge in range(len(edge_index)):
        for side in range(2):
            i, j, weight = edge_index[edge, side], edge_index[edge, 1 - side], weights[edge, side]
            for c in range(sums.shape[1]):
                value = evaluate_algebraic_silu(receiver[i, c] + sender[j, c] + shift[edge, c])[0]
                sums[i, c] += weight * gate[edge, c] * value


@in_place_kernel
def _backpropagate_messages(
    edge_index: np.ndarray,
    weights: np.ndarray,
    receiver: np.ndarray,
    sender: np.ndarray,
    shift: np.ndarray,
    gate: np.ndarray,
    gradient: np.ndarray,
    receiver_gradient: np.ndarray,
    sender_gradient: np.ndarray,
    shift_gradient: np.ndarray,
    gate_gradient: np.ndarray,
) -> None:
    for edge in range(len(edge_index)):
        for side in range(2):
            i, j, weight = edge_index[edge, side], edge_index[edge, 1 - side], weights[edge, side]
            for c in range(receiver.shape[1]):
                argument = receiver[i, c] + sender[j, c] + shift[edge, c]
                value, derivative = evaluate_algebraic_silu(argument)
                message_gradient = weight * gradient[i, c]
                argument_gradient = message_gradient * gate[edge, c] * derivative
                gate_gradient[edge, c] += message_gradient * value
                shift_gradient[edge, c] += argument_gradient
                receiver_gradient[i, c] += argument_gradient
                sender_gradient[j, c] += argument_gradient
