"""Adam, and SOAP: Adam in the eigenbasis of Shampoo's preconditioner (not the descriptor SOAP)."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from rosa_sklearn._compile import in_place_kernel


class AdamSettings(NamedTuple):
    """The decay rates of the two moments, and the term that bounds the denominator."""

    beta1: float
    beta2: float
    epsilon: float
    correct_bias: bool


_SOAP_SETTINGS = AdamSettings(beta1=0.93, beta2=0.99, epsilon=1e-7, correct_bias=True)
_EIGENBASIS_INTERVAL = 32  # steps
_EARLY_EIGENBASIS_STEPS = (2, 4, 8, 16)
_COVARIANCE_INTERVAL = 2  # steps
_COVARIANCE_DECAY = np.float32(0.97)
_MAX_PRECONDITIONED_SIZE = 100  # preconditioning a longer axis costs more than it gains


def compute_learning_rate(peak_rate: float, progress: float, warmup_fraction: float) -> float:
    """Return the rate of a linear warm-up and a linear decay, for `progress` between 0 and 1."""
    return peak_rate * min(progress / warmup_fraction, (1 - progress) / (1 - warmup_fraction))


class AdamOptimizer:
    """Adam with decoupled weight decay, for one C-contiguous array in single precision."""

    def __init__(self, size: int, settings: AdamSettings) -> None:
        self.settings, self.step_count = settings, 0
        self.first_moment, self.second_moment = np.zeros((2, size), np.float32)

    def apply_gradient(
        self, parameters: np.ndarray, gradient: np.ndarray, rate: float, weight_decay: float = 0.0
    ) -> None:
        """Update the moments, and `parameters` in place."""
        beta1, beta2, epsilon, correct_bias = self.settings
        self.step_count += 1
        step_size = rate
        if correct_bias:
            step_size *= (1 - beta2**self.step_count) ** 0.5 / (1 - beta1**self.step_count)
        _apply_adam_step(
            parameters.ravel(),
            gradient.ravel(),
            self.first_moment,
            self.second_moment,
            beta1,
            beta2,
            epsilon,
            step_size,
            1 - rate * weight_decay,
        )

    def compute_update(self, gradient: np.ndarray, rate: float) -> np.ndarray:
        """Update the moments, and return the array that is to be added to the parameters."""
        update = np.zeros(gradient.shape, np.float32)
        self.apply_gradient(update, gradient, rate)
        return update


class SOAPOptimizer:
    """Adam along the principal axes of the gradients of one matrix, which it updates in place."""

    def __init__(self, parameters: np.ndarray, weight_decay: float) -> None:
        self.parameters, self.weight_decay = parameters, weight_decay
        self._adam = AdamOptimizer(parameters.size, _SOAP_SETTINGS)
        self._eigenbases = {
            axis: np.eye(size, dtype=np.float32)
            for axis, size in enumerate(parameters.shape)
            if 1 < size <= _MAX_PRECONDITIONED_SIZE
        }
        self._gradient_covariances = {
            axis: np.zeros_like(basis) for axis, basis in self._eigenbases.items()
        }

    def apply_gradient(self, gradient: np.ndarray, rate: float) -> None:
        step = self._adam.step_count
        if step % _COVARIANCE_INTERVAL == 0:
            for axis, covariance in self._gradient_covariances.items():
                covariance *= _COVARIANCE_DECAY
                covariance += np.dot(gradient.T, gradient) if axis else np.dot(gradient, gradient.T)
        if step % _EIGENBASIS_INTERVAL == 0 or step in _EARLY_EIGENBASIS_STEPS:
            self._update_eigenbases()
        update = self._adam.compute_update(self._rotate_to_eigenbases(gradient), rate)
        self.parameters *= np.float32(1 - rate * self.weight_decay)
        self.parameters += self._rotate_from_eigenbases(update)

    def _rotate_to_eigenbases(self, matrix: np.ndarray) -> np.ndarray:
        for axis, basis in self._eigenbases.items():
            matrix = np.dot(matrix, basis) if axis else np.dot(basis.T, matrix)
        return matrix

    def _rotate_from_eigenbases(self, matrix: np.ndarray) -> np.ndarray:
        for axis, basis in self._eigenbases.items():
            matrix = np.dot(matrix, basis.T) if axis else np.dot(basis, matrix)
        return matrix

    def _update_eigenbases(self) -> None:
        """Take one step of orthogonal iteration, and express the moments in the new bases."""
        adam, shape = self._adam, self.parameters.shape
        first_moment = self._rotate_from_eigenbases(adam.first_moment.reshape(shape))
        second_moment = adam.second_moment.reshape(shape)
        for axis, basis in self._eigenbases.items():
            covariance = self._gradient_covariances[axis]
            products = np.dot(covariance / (covariance.trace() + 1e-30), basis) + 1e-6 * basis
            order = np.argsort(-(basis * products).sum(axis=0), kind="stable")
            second_moment = second_moment.take(order, axis=axis)
            self._eigenbases[axis] = lapack.sorgqr(*lapack.sgeqrf(products[:, order])[:2])[0]
        adam.first_moment = self._rotate_to_eigenbases(first_moment).ravel()
        # A new basis vector may have a second moment of 0, which would give an unbounded step.
        adam.second_moment = np.maximum(second_moment.ravel(), adam.first_moment**2)


@in_place_kernel
def _apply_adam_step(
    parameters: np.ndarray,
    gradient: np.ndarray,
    first_moment: np.ndarray,
    second_moment: np.ndarray,
    beta1: float,
    beta2: float,
    epsilon: float,
    step_size: float,
    decay_factor: float,
) -> None:
    first_rate, second_rate = np.float32(1 - beta1), np.float32(1 - beta2)
    for i in range(len(parameters)):
        # The offset keeps the moments of unused weights out of the slow subnormal range.
        value = gradient[i] + np.float32(1e-12)
        first_moment[i] += first_rate * (value - first_moment[i])
        second_moment[i] += second_rate * (value * value - second_moment[i])
        denominator = np.sqrt(second_moment[i]) + np.float32(epsilon)
        step = np.float32(step_size) * first_moment[i] / denominator
        parameters[i] = np.float32(decay_factor) * parameters[i] - step
