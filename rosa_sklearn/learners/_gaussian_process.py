"""A Gaussian process that learns which columns matter, at a cost linear in the rows."""

from math import ceil

import numpy as np
from scipy.linalg import blas, cho_solve
from sklearn.cluster import KMeans

from rosa_sklearn.learners._base import BaseRegressor
from rosa_sklearn.learners._matern import (
    MIN_NOISE,
    Hyperparameters,
    compute_distances,
    compute_lower_distances,
    compute_scaled_distances,
    evaluate_matern,
    factorise_covariance,
    invert_covariance,
    optimise_hyperparameters,
)

MEAN_EXPERTS_PER_ROW = 2.5
MAX_EXCESS_DISTANCE = 0.25  # an expert this much farther than the nearest has a weight of 0
MAX_DIRECT_ROWS = 6  # up to here, a direct loop is faster than preparing a matrix product
PREDICTION_BATCH_SIZE = 256  # the kernel matrix of a batch and an expert fits in the CPU's cache


class RelevanceGaussianProcess(BaseRegressor):
    """Matérn kernel regression with a length scale for each column, for scaled inputs.

    The length scales and the noise follow the marginal likelihood. Rows with a large
    leave-one-out error get more noise. A large training set is divided among overlapping local
    experts, each of which adapts the length scales to its region.

    Parameters
    ----------
    nu : {0.5, 1.5}
        Smoothness: 0.5 is the Laplacian kernel.
    n_steps : int
        Gradient steps on the marginal likelihood.
    expert_rows : int
        Rows for one expert, which sets the memory needed.
    random_state : int, RandomState or None
    batch_size : int
        Rows that each step samples.
    """

    def __init__(
        self,
        nu: float = 1.5,
        n_steps: int = 12,
        expert_rows: int = 2000,
        random_state: int | np.random.RandomState | None = None,
        batch_size: int = 500,
    ) -> None:
        self.nu = nu
        self.n_steps = n_steps
        self.expert_rows = expert_rows
        self.random_state = random_state
        self.batch_size = batch_size

    def _fit_standardised(
        self, X: np.ndarray, y: np.ndarray, weight: np.ndarray, rng: np.random.Generator
    ) -> None:
        if self.nu not in (0.5, 1.5):
            raise ValueError(f"nu must be 0.5 or 1.5, not {self.nu!r}.")
        X, y, weight = (array.astype(np.float32, order="C") for array in (X, y, weight))
        self.rows_ = X

        def fit_hyperparameters(rows: np.ndarray, initial: Hyperparameters) -> Hyperparameters:
            batches = [rng.permutation(rows)[: self.batch_size] for _ in range(self.n_steps)]
            return optimise_hyperparameters(X, y, weight, batches, initial, self.nu)

        total_deviation = np.sqrt(X.var(axis=0).sum()) or 1
        initial = Hyperparameters(np.full(X.shape[1], 0.2 / total_deviation), noise=3e-3)
        shared = fit_hyperparameters(np.arange(len(X)), initial)
        self.inverse_length_scales_ = shared.inverse_length_scales
        self.centers_ = self._find_expert_centers(X * self.inverse_length_scales_, rng)
        self.experts_ = []
        for excess_distances in self._compute_excess_distances(X).T:
            size = np.clip(np.sum(excess_distances == 0), self.expert_rows, 2 * self.expert_rows)
            rows = np.sort(np.argsort(excess_distances, kind="stable")[:size])
            scales, noise = shared if len(self.centers_) == 1 else fit_hyperparameters(rows, shared)
            row_noise = noise / weight[rows] + MIN_NOISE
            dual_coef = self._solve_dual_coefficients(X[rows] * scales, y[rows], row_noise)
            self.experts_.append((rows, scales, dual_coef))

    def _find_expert_centers(self, Z: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if len(Z) <= self.expert_rows:
            return Z.mean(axis=0, keepdims=True)
        expert_count = ceil(MEAN_EXPERTS_PER_ROW * len(Z) / self.expert_rows)
        clustering = KMeans(expert_count, max_iter=20, random_state=rng.integers(2**31))
        return clustering.fit(Z).cluster_centers_

    def _compute_excess_distances(self, X: np.ndarray) -> np.ndarray:
        """Return each row's distance to each expert over that to its nearest expert, minus 1."""
        distances = compute_distances(X * self.inverse_length_scales_, self.centers_) + 1e-12
        return distances / distances.min(axis=1, keepdims=True) - 1

    def _solve_dual_coefficients(
        self, Z: np.ndarray, y: np.ndarray, noise: np.ndarray
    ) -> np.ndarray:
        """Return K⁻¹y, after adding noise to the rows with a large leave-one-out error."""
        covariance = evaluate_matern(compute_lower_distances(Z), self.nu)
        inverse = invert_covariance(covariance.astype(np.float32), noise)
        precision = inverse.diagonal()
        squared_z_scores = np.square(blas.ssymv(1, inverse, y, lower=True)) / precision
        excess = np.maximum(squared_z_scores / (squared_z_scores.mean() or 1) - 2, 0)
        factor = factorise_covariance(covariance, noise + 0.15 * excess / precision)
        return cho_solve((factor, True), y, check_finite=False)

    def _predict_standardised(self, X: np.ndarray) -> np.ndarray:
        if len(self.experts_) == 1:
            return self._predict_with_expert(X, *self.experts_[0])
        expert_weights = np.maximum(1 - self._compute_excess_distances(X) / MAX_EXCESS_DISTANCE, 0)
        total = np.zeros(len(X))
        for weights, expert in zip(expert_weights.T, self.experts_, strict=True):
            if len(rows := np.flatnonzero(weights)):
                total[rows] += weights[rows] * self._predict_with_expert(X[rows], *expert)
        return total / expert_weights.sum(axis=1)

    def _predict_with_expert(
        self, X: np.ndarray, rows: np.ndarray, scales: np.ndarray, dual_coef: np.ndarray
    ) -> np.ndarray:
        if len(X) <= MAX_DIRECT_ROWS:
            distances = compute_scaled_distances(np.array(X, order="C"), self.rows_, rows, scales)
            return evaluate_matern(distances, self.nu) @ dual_coef
        Z_train, predictions = self.rows_[rows] * scales, []
        for start in range(0, len(X), PREDICTION_BATCH_SIZE):
            distances = compute_distances(
                X[start : start + PREDICTION_BATCH_SIZE] * scales, Z_train
            )
            predictions.append(evaluate_matern(distances, self.nu) @ dual_coef)
        return np.concatenate(predictions)
