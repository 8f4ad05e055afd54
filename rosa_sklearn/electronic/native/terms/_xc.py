"""PBE exchange and correlation, point by point.

With e(n, σ) the energy density and σ = |∇n|², the potential is
v = ∂e/∂n − 2 (∂e/∂σ ∇²n + ∂²e/∂σ∂n σ + ∂²e/∂σ² ∇σ·∇n).
Superposed atoms give every derivative of n exactly, so no grid stencil or FFT is needed.
"""

import numpy as np

from rosa_sklearn._compile import in_place_kernel, kernel
from rosa_sklearn._vector_math import exp, log

_KAPPA, _MU, _BETA, _GAMMA = 0.804, 0.2195164512208958, 0.066725, 0.0310906908696549
_FERMI = (3 * np.pi**2) ** (1 / 3)  # k_F / n^⅓
_WIGNER = (3 / (4 * np.pi)) ** (1 / 3)  # r_s n^⅓
_MIN_DENSITY = 1e-10


@in_place_kernel
def _compute_uniform_correlation(rs: float) -> tuple[float, float]:
    """Return Perdew and Wang's ε_c, and n dε_c/dn."""
    a, alpha, b1, b2, b3, b4 = 0.031091, 0.21370, 7.5957, 3.5876, 1.6382, 0.49294
    root = np.sqrt(rs)
    series = 2 * a * root * (b1 + root * (b2 + root * (b3 + root * b4)))
    series_derivative = a * root * (b1 + root * (2 * b2 + root * (3 * b3 + root * 4 * b4)))
    logarithm = log(1 + 1 / series)
    prefactor = -2 * a * (1 + alpha * rs)
    derivative = -2 * a * alpha * rs * logarithm - prefactor * series_derivative / (
        series * (series + 1)
    )
    return prefactor * logarithm, -derivative / 3


@in_place_kernel
def compute_pbe(n: float, sigma: float, laplacian: float, curvature: float) -> tuple[float, float]:
    """Return the energy density and potential. `curvature` is ∇n · (∇∇n) · ∇n."""
    is_nonzero, n = (
        n > _MIN_DENSITY,
        max(n, _MIN_DENSITY),
    )  # no branch, so that loops over points vectorise
    cube_root = exp(log(n) / 3)

    # Exchange: n ε_x F(p), with p = s² and primes for d/dp.
    exchange = -3 / (4 * np.pi) * _FERMI * cube_root
    p_sigma = 1 / (2 * _FERMI * cube_root * n) ** 2
    p = p_sigma * sigma
    damping = 1 / (1 + _MU / _KAPPA * p)
    f, f1, f2 = 1 + _KAPPA - _KAPPA * damping, _MU * damping**2, -2 * _MU**2 / _KAPPA * damping**3
    e_n = exchange * 4 / 3 * (f - 2 * p * f1)
    e_s = n * exchange * f1 * p_sigma
    e_sn = -exchange * p_sigma * 4 / 3 * (f1 + 2 * p * f2)
    e_ss = n * exchange * f2 * p_sigma**2

    # Correlation: n (ε_c + γ ln w), with w = 1 + b g(u), u = A t², and "rate" for n d/dn.
    uniform, uniform_rate = _compute_uniform_correlation(_WIGNER / cube_root)
    b = exp(-uniform / _GAMMA) - 1
    b_rate = -(b + 1) * uniform_rate / _GAMMA
    t_sigma = _BETA * np.pi / 4 * _FERMI * cube_root * p_sigma  # β dt²/dσ
    u_sigma = t_sigma / (_GAMMA * b)
    u = u_sigma * sigma
    u_rate = -u * (7 / 3 + b_rate / b)
    d = 1 / (1 + u + u * u)
    g, g1, g2 = 1 - d, (1 + 2 * u) * d * d, -6 * u * (1 + u) * d**3
    w = 1 + b * g
    w_rate = (b_rate * g + b * g1 * u_rate) / w
    correlation = uniform + _GAMMA * log(w)
    e_n += correlation + uniform_rate + _GAMMA * w_rate
    e_s += n * t_sigma * g1 / w
    e_sn += t_sigma * (g2 * u_rate - g1 * (4 / 3 + w_rate)) / w
    e_ss += n * t_sigma * u_sigma * (g2 - b * g1 * g1 / w) / w

    potential = e_n - 2 * (e_s * laplacian + e_sn * sigma + 2 * e_ss * curvature)
    return is_nonzero * n * (exchange * f + correlation), is_nonzero * potential


@kernel
def compute_spherical_pbe(
    n: np.ndarray, derivative: np.ndarray, second_reduced: np.ndarray, r: np.ndarray
) -> np.ndarray:
    """Return the energy density and potential, from n, n′/r and (n′/r)′/r."""
    out = np.empty((2, len(n)))
    for i in range(len(n)):
        sigma, second = (derivative[i] * r[i]) ** 2, derivative[i] + second_reduced[i] * r[i] ** 2
        out[0, i], out[1, i] = compute_pbe(n[i], sigma, second + 2 * derivative[i], sigma * second)
    return out
