import numpy as np
import pytest
from sklearn.datasets import make_friedman1, make_regression
from sklearn.model_selection import ParameterGrid
from xgboost import XGBRegressor

from rosa_sklearn import CooperativeEnsembleRegressor
from rosa_sklearn.ensemble._cohorts import PAPER_GRIDS, make_cohort

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning",
    "error::FutureWarning",
    "error::sklearn.exceptions.FitFailedWarning",
    "error::UserWarning:xgboost",
)


def test_default_cohort_beats_xgboost_with_ill_scaled_columns():
    X, y = make_friedman1(400, noise=0.3, random_state=0)
    rng = np.random.default_rng(0)
    X = np.column_stack([X, np.ones(400), 1e-40 * rng.random(400), rng.standard_cauchy(400) ** 4])
    ensemble_error, xgboost_error = (
        np.abs(model.fit(X[:120], y[:120]).predict(X[120:]) - y[120:]).mean()
        for model in (CooperativeEnsembleRegressor(cv=3, random_state=0), XGBRegressor(n_jobs=1))
    )
    assert ensemble_error < 0.6 * xgboost_error


def test_default_cohort_is_robust_to_one_outlying_label():
    X, y = make_friedman1(400, noise=0.3, random_state=0)
    y[0] = 3e6
    model = CooperativeEnsembleRegressor(cv=3, random_state=0).fit(X[:150], y[:150])
    assert model.score(X[150:], y[150:]) > 0.85


@pytest.mark.parametrize(("name", "min_member_count"), [("paper", 16), ("all", 35)])
def test_every_member_of_a_named_cohort_runs(name, min_member_count):
    X, y = make_regression(40, 4, noise=5, bias=1000, random_state=0)
    model = CooperativeEnsembleRegressor(name, cv=2, param_grids={}, random_state=0).fit(X, y)
    assert len(model.results_) >= min_member_count
    assert (model.results_["folds"] == 2).all()
    assert model.score(X, y) > 0.99


def test_the_paper_cohort_is_tuned_by_default():
    X, y = make_friedman1(30, n_features=5, random_state=0)
    model = CooperativeEnsembleRegressor("paper", cv=3, max_correlation=0.6, random_state=0)
    assert model.fit(X, y).results_["params"].map(len).any()


def test_every_paper_grid_changes_its_member():
    members = dict(make_cohort("paper", 100))
    for name, grid in PAPER_GRIDS.items():
        for params in ParameterGrid(grid):
            defaults = members[name].get_params()
            assert all(defaults[key] != value for key, value in params.items())


def test_the_dart_member_drops_trees():
    X, y = make_friedman1(60, random_state=0)
    dart = dict(make_cohort("paper", 60))["xgboost_dart"]
    with_dropout = dart.fit(X, y).predict(X)
    without_dropout = dart.set_params(model__regressor__rate_drop=0).fit(X, y).predict(X)
    assert np.abs(with_dropout - without_dropout).max() > 0.01


def test_quadratic_cost_members_are_excluded_for_large_sets():
    small_cohort, large_cohort = (dict(make_cohort("all", rows)) for rows in (100, 30_000))
    assert {"GaussianProcessRegressor", "SVR"} <= set(small_cohort) - set(large_cohort)
