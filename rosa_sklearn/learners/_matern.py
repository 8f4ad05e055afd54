"""The Matérn kernel: its matrix, its Cholesky factor, and the fit of its length scales.

k(r) = exp(−r) for ν = ½ and (1 + r) exp(−r) for ν = 3/2. The distance is r = |s ∘ (x − x′)|, where
s holds an inverse length scale for each column (automatic relevance determination).
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from rosa_sklearn._compile import kernel
from rosa_sklearn.learners._optimizers import AdamOptimizer, AdamSettings

MIN_NOISE = 1e-5  # what a single-precision Cholesky factor can resolve
JITTERS = (0, 1e-4, 1e-3, 1e-2, 1e-1)
OUTLIER_DEVIATIONS = 2.5
ADAM_SETTINGS = AdamSettings(beta1=0.7, beta2=0.95, epsilon=1e-8, correct_bias=True)
TOTAL_LEARNING_RATE = 4.8  # the rate times the number of steps, so more steps go no farther


class Hyperparameters(NamedTuple):
    inverse_length_scales: np.ndarray
    noise: float


def compute_distances(A: np.ndarray, B: np.ndarray) -> np.ndarray:
    """Return the Euclidean distances between the rows of `A` and `B`, in their precision."""
    return _convert_products_to_distances(A @ B.T, np.vecdot(A, A), np.vecdot(B, B))


def compute_lower_distances(Z: np.ndarray) -> np.ndarray:
    """Return the distances among the rows of `Z`, in the lower triangle of a Fortran array."""
    products = blas.get_blas_funcs("syrk", (Z,))(1, Z.T, trans=True, lower=True)
    squared_norms = products.diagonal().copy()
    distances = _convert_products_to_distances(products.T, squared_norms, squared_norms).T
    np.fill_diagonal(distances, 0)
    return distances


@kernel
def _convert_products_to_distances(
    products: np.ndarray, row_squared_norms: np.ndarray, column_squared_norms: np.ndarray
) -> np.ndarray:
    """Overwrite dot products with distances, and return them."""
    zero = products.dtype.type(0)
    for i in range(len(row_squared_norms)):
        for j in range(len(column_squared_norms)):
            square = (
                row_squared_norms[i] + column_squared_norms[j] - products[i, j] - products[i, j]
            )
            products[i, j] = np.sqrt(max(square, zero))
    return products


@kernel
def compute_scaled_distances(
    X: np.ndarray, X_train: np.ndarray, row_indices: np.ndarray, inverse_length_scales: np.ndarray
) -> np.ndarray:
    """Return the distances from `X` to `X_train[row_indices]`, without making a scaled copy."""
    distances = np.empty((len(X), len(row_indices)))
    for k in range(len(row_indices)):
        training_row = X_train[row_indices[k]]
        for i in range(len(X)):
            square = 0.0
            for j in range(len(inverse_length_scales)):
                difference = (X[i, j] - training_row[j]) * inverse_length_scales[j]
                square += difference * difference
            distances[i, k] = np.sqrt(square)
    return distances


def evaluate_matern(distances: np.ndarray, nu: float) -> np.ndarray:
    covariance = np.negative(distances)
    np.exp(covariance, out=covariance)
    if nu == 1.5:
        covariance *= 1 + distances
    return covariance


def factorise_covariance(covariance: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Return the lower Cholesky factor of covariance + diag(noise), with jitter if it is needed."""
    potrf = lapack.get_lapack_funcs("potrf", (covariance,))
    for jitter in JITTERS:
        matrix = covariance.copy(order="F")
        matrix[np.diag_indices_from(matrix)] += noise + jitter
        factor, error_code = potrf(matrix, lower=True, overwrite_a=True)
        if not error_code:
            return factor
    raise np.linalg.LinAlgError(
        f"The kernel matrix is not positive definite with a jitter of {JITTERS[-1]}; "
        "scale the columns of X."
    )


def invert_covariance(covariance: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Return the lower triangle of (covariance + diag(noise))⁻¹."""
    potri = lapack.get_lapack_funcs("potri", (covariance,))
    return potri(factorise_covariance(covariance, noise), lower=True, overwrite_c=True)[0]


def compute_evidence_gradient(
    Z: np.ndarray, y: np.ndarray, noise: np.ndarray, nu: float
) -> np.ndarray:
    """Differentiate log|K| + n log(yᵀK⁻¹y) by the logarithms of each column's scale and the noise.

    That is −2 log(marginal likelihood), with the kernel's amplitude at its optimum.
    """
    # Every matrix here is symmetric, so BLAS works on its lower triangle alone.
    symv, syr, trmm = blas.get_blas_funcs(("symv", "syr", "trmm"), (Z,))
    distances = compute_lower_distances(Z)
    reduced_derivative = np.exp(-distances)  # becomes −k′(r) / r
    if nu == 1.5:
        inverse = invert_covariance(reduced_derivative * (1 + distances), noise)
    else:
        inverse = invert_covariance(reduced_derivative, noise)
        reduced_derivative /= np.maximum(distances, 1e-3)
    # Clip each target to a few standard deviations around its leave-one-out prediction.
    deviations = 1 / np.sqrt(inverse.diagonal())
    z_scores = symv(1, inverse, y, lower=True) * deviations
    limit = OUTLIER_DEVIATIONS * np.sqrt(np.mean(z_scores**2))
    y = y - (z_scores - np.clip(z_scores, -limit, limit)) * deviations
    dual_coef = symv(1, inverse, y, lower=True)
    amplitude = max(float(dual_coef @ y), 1e-12) / len(y)
    sensitivity = syr(-1 / amplitude, dual_coef, a=inverse, lower=True, overwrite_a=True)
    noise_gradient = sensitivity.diagonal() @ noise
    sensitivity *= reduced_derivative
    np.fill_diagonal(sensitivity, 0)
    row_sums = symv(1, sensitivity, np.ones_like(y), lower=True)
    cross_terms = np.einsum("ij,ij->j", Z, trmm(2, sensitivity, Z.T, side=1, lower=True).T)
    return np.append(2 * (cross_terms - row_sums @ np.square(Z)), noise_gradient)


def optimise_hyperparameters(
    X: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    batches: list[np.ndarray],
    initial: Hyperparameters,
    nu: float,
) -> Hyperparameters:
    """Raise the marginal likelihood by one step of Adam for each batch of row indices.

    Stopping early is what keeps hundreds of length scales from overfitting.
    """
    logarithms = np.log(np.append(*initial))
    # The parameters are the columns' scales, the noise, and a factor common to all the scales.
    optimizer = AdamOptimizer(len(logarithms) + 1, ADAM_SETTINGS)
    for step, rows in enumerate(batches):
        values = np.exp(logarithms).astype(np.float32)
        row_noise = values[-1] / weight[rows] + MIN_NOISE
        gradient = compute_evidence_gradient(X[rows] * values[:-1], y[rows], row_noise, nu)
        rate = TOTAL_LEARNING_RATE / max(len(batches), 10) * min(1, 2 * (1 - step / len(batches)))
        update = optimizer.compute_update(np.append(gradient, gradient[:-1].sum()), rate)
        gradient_norms = np.sqrt(optimizer.second_moment[:-2])
        # Columns with little evidence move little.
        update[:-2] *= gradient_norms / (gradient_norms + gradient_norms.mean())
        logarithms += update[:-1]
        logarithms[:-1] += update[-1]
    return Hyperparameters(np.exp(logarithms[:-1]), float(np.exp(logarithms[-1])))
