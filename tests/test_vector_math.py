import numpy as np
from numba import njit

from rosa_sklearn._vector_math import exp, log


def apply_in_loop(function, values):
    def apply_elementwise(x):
        out = np.empty_like(x)
        for i in range(len(x)):
            out[i] = function(x[i])
        return out

    return njit(apply_elementwise, fastmath=True)(values)


def test_exp_matches_numpys():
    x = np.r_[np.random.default_rng(0).uniform(-699, 700, 5000), np.linspace(-1, 1, 201)]
    np.testing.assert_allclose(apply_in_loop(exp, x), np.exp(x), rtol=2e-13)
    assert not apply_in_loop(exp, np.array([-701.0, -1e5, -1e300])).any()


def test_log_matches_numpys():
    x = np.r_[np.exp(np.random.default_rng(0).uniform(-700, 700, 5000)), 1 + np.logspace(-15, 0)]
    np.testing.assert_allclose(apply_in_loop(log, x), np.log(x), rtol=2e-15)
