import numpy as np

from rosa_sklearn.models._target_transformer import LinearBaseline


def test_the_linear_baseline_is_robust_to_outliers():
    rng = np.random.default_rng(0)
    inputs = rng.uniform(size=(200, 3))
    expected = inputs @ [5, -2, 0] + 1
    y = expected + 0.01 * rng.normal(size=200)
    y[:5] += 100
    assert (
        abs(LinearBaseline().fit(inputs, y, np.ones(200)).predict(inputs) - expected).max() < 0.02
    )
