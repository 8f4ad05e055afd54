"""The default cohort's own estimators, against direct formulas and finite differences."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.special import huber
from sklearn.datasets import make_friedman1
from sklearn.gaussian_process.kernels import Matern
from sklearn.utils.estimator_checks import check_estimator, parametrize_with_checks

from rosa_sklearn.learners import _boosting, _matern, _trees
from rosa_sklearn.learners._autodiff import Tape
from rosa_sklearn.learners._boosting import QuickBoostedTrees, RobustBoostedTrees
from rosa_sklearn.learners._gaussian_process import RelevanceGaussianProcess
from rosa_sklearn.learners._optimizers import AdamOptimizer
from rosa_sklearn.learners._perceptron import ADAM_SETTINGS, GatedNetwork, compute_perceptron_output
from rosa_sklearn.learners._scaler import SoftScaler
from rosa_sklearn.learners._target import HUBER_WIDTH, compute_huber_gradient

X, y = make_friedman1(500, n_features=15, random_state=0)
X = SoftScaler().fit_transform(X)
REGRESSORS = [
    RelevanceGaussianProcess(random_state=0),
    GatedNetwork(n_steps=400, random_state=0),
    RobustBoostedTrees(100, 3, 0.15, random_state=0),
    QuickBoostedTrees(100, 3, 0.15, random_state=0),
]


def get_expected_failures(estimator):
    reasons = {"check_sample_weight_equivalence_on_dense_data": "rows are drawn at random"}
    return {} if isinstance(estimator, SoftScaler) else reasons


@parametrize_with_checks([*REGRESSORS, SoftScaler()], expected_failed_checks=get_expected_failures)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("member", REGRESSORS)
def test_the_checks_fail_when_fitting_does(member, monkeypatch):
    monkeypatch.setattr(type(member), "_fit_standardised", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        check_estimator(member)


@pytest.mark.parametrize("member", REGRESSORS)
def test_prediction_does_not_depend_on_the_batch(member):
    batch_predictions = member.fit(X[:100], y[:100]).predict(X)
    row_predictions = [member.predict(row[None])[0] for row in X[95:105]]
    assert row_predictions == pytest.approx(batch_predictions[95:105], rel=1e-8)


@pytest.mark.parametrize("nu", [0.5, 1.5])
def test_evidence_gradient_matches_finite_differences(nu, monkeypatch):
    monkeypatch.setattr(_matern, "OUTLIER_DEVIATIONS", np.inf)
    Z, target = 0.3 * X[:25, :3], y[:25] - y.mean()

    def compute_evidence(logarithms):
        kernel = Matern(np.sqrt(2 * nu) / np.exp(logarithms[:3]), nu=nu)(Z)
        kernel += 0.1 * np.exp(logarithms[3]) * np.eye(25)
        return np.linalg.slogdet(kernel)[1] + 25 * np.log(target @ np.linalg.solve(kernel, target))

    gradient = _matern.compute_evidence_gradient(Z, target, np.full(25, 0.1), nu)
    assert gradient == pytest.approx(approx_fprime(np.zeros(4), compute_evidence, 1e-6), abs=1e-3)


def test_network_gradients_match_finite_differences():
    network = GatedNetwork((3, 2), n_steps=5, random_state=0).fit(X[:20], y[:20])
    network.gates_ = network.gates_.astype(float)
    network.coefs_ = [coef.astype(float) for coef in network.coefs_]
    network.intercepts_ = [intercept.astype(float) for intercept in network.intercepts_]
    target, weight, width = X[:20, 0], np.linspace(0.5, 2, 20), HUBER_WIDTH

    def compute_loss(flat, values):
        values.flat = flat
        return (
            np.mean(weight * huber(width, network._predict_standardised(X[:20]) - target)) / width
        )

    tape, parameters = Tape(), network._create_parameters()
    output = compute_perceptron_output(tape, X[:20], parameters)
    loss_gradient = compute_huber_gradient(output.data, target, weight, np.zeros(20, bool))
    tape.backpropagate_gradient(output, loss_gradient)
    assert len(parameters) == 7
    for parameter in parameters:
        values, gradient = parameter.data, parameter.gradient
        expected = approx_fprime(values.flatten(), compute_loss, 1e-7, values)
        assert gradient.ravel() == pytest.approx(expected, abs=1e-5)


def test_adam_follows_the_formula_of_adamw():
    values, gradient, mean, square = np.random.default_rng(0).random((4, 37), np.float32)
    optimizer = AdamOptimizer(37, ADAM_SETTINGS)
    optimizer.first_moment[:], optimizer.second_moment[:] = mean, square
    mean, square = 0.9 * mean + 0.1 * gradient, 0.97 * square + 0.03 * gradient**2
    expected = values - 0.2 * (0.5 * values + mean / np.sqrt(square))
    optimizer.apply_gradient(values, gradient, 0.2, 0.5)
    assert values == pytest.approx(expected, abs=1e-6)
    assert optimizer.first_moment == pytest.approx(mean, abs=1e-6)
    assert optimizer.second_moment == pytest.approx(square, abs=1e-6)


def test_bias_correction_makes_the_first_steps_equal_to_the_rate():
    gradient = np.array([3, -0.02], np.float32)
    optimizer = AdamOptimizer(2, ADAM_SETTINGS._replace(correct_bias=True))
    for _ in range(3):
        assert optimizer.compute_update(gradient, 0.1) == pytest.approx([-0.1, 0.1], rel=1e-4)


@pytest.mark.parametrize("depth", [1, 3, 5])
def test_trees_equal_xgboost_without_subsampling(depth, monkeypatch):
    monkeypatch.setattr(_boosting, "ROW_FRACTION", 1)
    features = (3 * X[:, :8]).round()  # every value has a bin, and every tree gets all columns
    target, weight = np.maximum(y, 8), np.random.default_rng(0).uniform(0.5, 2, len(y))
    numba_trees, xgboost_trees = (
        regressor(8, depth, 0.3).fit(features, target, weight)
        for regressor in (QuickBoostedTrees, RobustBoostedTrees)
    )
    assert numba_trees.predict(features) == pytest.approx(xgboost_trees.predict(features), abs=1e-4)
    gains = xgboost_trees.booster_.get_score(importance_type="total_gain")
    assert numba_trees.total_gains_.sum() == pytest.approx(sum(gains.values()), rel=1e-4)
    assert numba_trees.total_gains_[3] == pytest.approx(gains["f3"], rel=0.01)


def test_bins_are_even_and_keep_rare_and_neighbouring_values_apart():
    indices = np.arange(320)
    close = np.where(indices % 2, 1, np.nextafter(np.float32(1), np.float32(0)))
    features = np.column_stack([indices, indices > 0, close, 0 * indices]).astype(np.float32)
    bins, edges = _trees.bin_columns(features, 32)
    assert (
        bins.T.tolist() == np.array([indices // 10, indices > 0, indices % 2, 0 * indices]).tolist()
    )
    assert edges[0, :3].tolist() == [9.5, 19.5, 29.5]


def test_trees_take_any_depth_and_values_beyond_single_precision():
    features = np.where(X[:, :1] > 0, 1e300, -1e300)
    trees = QuickBoostedTrees(60, 10**9, 0.3, random_state=0).fit(features, X[:, 0] > 0)
    assert trees.predict([[-1e300], [1e300]]) == pytest.approx([0, 1], abs=1e-3)
    with pytest.raises(ValueError, match="max_depth == 0, must be >= 1"):
        trees.set_params(max_depth=0).fit(X, y)


def test_gaussian_process_finds_the_five_relevant_columns():
    model = RelevanceGaussianProcess(random_state=0).fit(X[:200], y[:200])
    assert set(np.argsort(model.inverse_length_scales_)[-5:]) == set(range(5))
    assert model.score(X[200:], y[200:]) > 0.98


def test_local_experts_are_small_accurate_and_continuous():
    model = RelevanceGaussianProcess(expert_rows=150, random_state=0).fit(X[:400], y[:400])
    assert len(model.experts_) > 2
    assert max(len(rows) for rows, _, _ in model.experts_) <= 300
    assert model.score(X[400:], y[400:]) > 0.97
    predictions_on_line = model.predict(np.linspace(-np.ones(15), np.ones(15), 4000))
    assert np.abs(np.diff(predictions_on_line)).max() < 0.02


@pytest.mark.parametrize("member", REGRESSORS)
def test_lower_bound_is_predicted_exactly(member):
    gap = np.maximum(y - np.median(y), 0)
    prediction = member.fit(X[:300], gap[:300]).predict(X[300:])
    assert np.mean(prediction[y[300:] < np.quantile(y, 0.25)] == 0) > 0.4
    assert member.score(X[300:], gap[300:]) > 0.7


@pytest.mark.parametrize("member", REGRESSORS)
def test_tiny_targets_far_from_zero_are_learnt(member):
    target = 1e-7 * y - 72
    assert member.fit(X[:300], target[:300]).score(X[300:], target[300:]) > 0.8


@pytest.mark.parametrize("member", REGRESSORS)
def test_conflicting_labels_follow_the_larger_sample_weight(member):
    rows, labels = np.tile(X[:100], (2, 1)), np.append(y[:100], y[:100] + 10)
    member.fit(rows, labels, sample_weight=np.repeat([1, 20], 100))
    assert np.mean(member.predict(X[:100]) - y[:100]) > 8


def test_scaler_keeps_rare_values_and_zeroes_rounding_noise():
    rng = np.random.default_rng(0)
    noise = 1e-15 * rng.normal(size=100)
    rare, decades = (np.arange(100) == 0) + noise, 10 ** rng.uniform(-8, 15, 100)
    scaled = SoftScaler().fit_transform(np.column_stack([noise, 3 + noise, rare, decades]))
    assert not scaled[:, :2].any()
    assert scaled[:, 2] == pytest.approx([3.7] + [0] * 99, abs=0.05)
    assert np.abs(scaled).max() <= 4
