"""Cross-validation, dropping and tuning, against scikit-learn's own tools."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.datasets import make_friedman1
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import StackingRegressor
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.metrics import get_scorer, make_scorer, max_error
from sklearn.model_selection import (
    KFold,
    LeaveOneOut,
    RepeatedKFold,
    TimeSeriesSplit,
    cross_val_predict,
    cross_val_score,
)
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeRegressor

from rosa_sklearn import CooperativeEnsembleRegressor

X, y = make_friedman1(200, n_features=5, noise=0.3, random_state=0)
FOLDS = KFold(5, shuffle=True, random_state=0)
RIDGE, NEIGHBORS = ("ridge", Ridge()), ("near", KNeighborsRegressor())
TREE = ("tree", DecisionTreeRegressor(random_state=0))
KEEP_ALL = {"early_stopping": False, "max_error_ratio": np.inf, "max_correlation": 1}


class FailingRegressor(RegressorMixin, BaseEstimator):
    def __init__(self, fault):
        self.fault = fault

    def fit(self, X, y):
        if self.fault == "raises" or (self.fault == "refit" and len(y) == 200):
            raise RuntimeError("simulated failure")
        self.model_ = KNeighborsRegressor().fit(X, y)
        return self

    def predict(self, X):
        return self.model_.predict(X) * (np.nan if self.fault == "nan" else 1)


def fit_ensemble(cohort, **params):
    return CooperativeEnsembleRegressor(cohort, **{"cv": FOLDS} | params).fit(X, y)


def test_least_squares_equals_scikit_learns_stack():
    cohort = [RIDGE, NEIGHBORS, TREE]
    model = fit_ensemble(cohort, stack="least_squares", **KEEP_ALL)
    reference = StackingRegressor(cohort, LinearRegression(), cv=FOLDS).fit(X, y)
    assert list(model.weights_.values()) == pytest.approx(reference.final_estimator_.coef_)
    assert model.predict(X) == pytest.approx(reference.predict(X))
    held_out = np.column_stack([cross_val_predict(member, X, y, cv=FOLDS) for _, member in cohort])
    assert model.member_predictions_.to_numpy() == pytest.approx(held_out)
    assert model.held_out_predictions_ == pytest.approx(
        reference.final_estimator_.predict(held_out)
    )


@pytest.mark.parametrize(
    "scoring",
    ["r2", "neg_root_mean_squared_error", make_scorer(max_error, greater_is_better=False)],
)
def test_scores_follow_the_metric(scoring):
    model = fit_ensemble([RIDGE, NEIGHBORS], scoring=scoring, **KEEP_ALL)
    expected = cross_val_score(Ridge(), X, y, cv=FOLDS, scoring=scoring)
    assert model.fold_scores_["ridge"].to_numpy() == pytest.approx(expected)


def test_the_table_pools_the_held_out_rows():
    row = fit_ensemble([RIDGE]).results_.loc["ridge"]
    residual = y - cross_val_predict(Ridge(), X, y, cv=FOLDS)
    mae, mse = np.abs(residual).mean(), np.mean(residual**2)
    expected = [-mae, mae, np.sqrt(mse), 1 - mse / y.var(), 5]
    assert list(row[["score", "mae", "rmse", "r2", "folds"]]) == pytest.approx(expected)


def test_correlations_match_pandas():
    by_residuals = fit_ensemble([RIDGE, NEIGHBORS, TREE], **KEEP_ALL)
    residuals = by_residuals.member_predictions_.sub(y, axis=0)
    pd.testing.assert_frame_equal(by_residuals.correlation_, residuals.corr("spearman"))
    by_scores = fit_ensemble([RIDGE, NEIGHBORS, TREE], correlate="scores", **KEEP_ALL)
    pd.testing.assert_frame_equal(by_scores.correlation_, by_scores.fold_scores_.corr())


def test_the_worse_of_a_correlated_pair_is_dropped():
    model = fit_ensemble([("overregularised", Ridge(3)), RIDGE, NEIGHBORS], early_stopping=False)
    assert model.results_.loc["overregularised", "reason"].startswith("correlated")
    assert list(model.named_estimators_) == ["ridge", "near"]


@pytest.mark.parametrize("scoring", ["r2", "neg_mean_absolute_error"])
def test_an_inaccurate_member_is_dropped(scoring):
    cohort = [("mean", DummyRegressor()), NEIGHBORS]
    model = fit_ensemble(cohort, scoring=scoring, early_stopping=False, max_error_ratio=1.5)
    assert model.results_.loc["mean", "reason"].startswith("poor")


def test_early_stopping_prunes_only_members_without_stack_weight():
    results = fit_ensemble([("mean", DummyRegressor()), RIDGE, NEIGHBORS, TREE]).results_
    assert results.loc["mean", "reason"].startswith("hopeless")
    assert results.loc["mean", "folds"] < 5
    assert results.loc["tree", "mae"] > 1.2 * results["mae"].min()
    assert results.loc["tree", "folds"] == 5


@pytest.mark.parametrize("groups", [np.arange(200) % 10, np.maximum(np.arange(200), 100)])
def test_a_few_groups_or_one_huge_group_is_too_little_evidence_to_stop_early(groups):
    model = CooperativeEnsembleRegressor([("mean", DummyRegressor()), NEIGHBORS], random_state=0)
    assert (model.fit(X, y, groups=groups).results_["folds"] == 10).all()


@pytest.mark.parametrize(
    ("fault", "reason"),
    [("raises", "simulated failure"), ("nan", "NaN"), ("refit", "simulated failure")],
)
def test_a_failing_member_does_not_affect_the_others(fault, reason):
    with pytest.warns(FitFailedWarning, match=f"faulty: .*{reason}"):
        model = fit_ensemble([("faulty", FailingRegressor(fault)), RIDGE, TREE], **KEEP_ALL)
    assert reason in model.results_.loc["faulty", "reason"]
    assert model.predict(X) == pytest.approx(fit_ensemble([RIDGE, TREE], **KEEP_ALL).predict(X))


def test_error_lists_the_reasons_when_all_members_fail():
    with pytest.raises(ValueError, match=r"(?s)one: .*simulated failure.*two: .*NaN"):
        fit_ensemble([("one", FailingRegressor("raises")), ("two", FailingRegressor("nan"))])


def test_a_member_outside_the_metrics_domain_is_dropped():
    negative = ("negative", DummyRegressor(strategy="constant", constant=-5))
    with pytest.warns(FitFailedWarning, match="negative"):
        model = fit_ensemble(
            [negative, NEIGHBORS], scoring=get_scorer("neg_mean_squared_log_error")
        )
    assert list(model.weights_) == ["near"]


def test_repeated_folds_are_averaged():
    cv = RepeatedKFold(n_splits=2, n_repeats=2, random_state=0)
    folds = list(cv.split(X))
    first, second = (cross_val_predict(Ridge(), X, y, cv=part) for part in (folds[:2], folds[2:]))
    held_out = fit_ensemble([RIDGE], cv=cv).member_predictions_["ridge"]
    assert held_out.to_numpy() == pytest.approx((first + second) / 2)


def test_a_time_series_is_stacked_on_held_out_rows_only():
    model = fit_ensemble([RIDGE], cv=TimeSeriesSplit(3), stack="least_squares")
    assert np.isnan(model.held_out_predictions_[:50]).all()
    later_predictions = [Ridge().fit(X[:n], y[:n]).predict(X[n : n + 50]) for n in (50, 100, 150)]
    coefficients = np.polyfit(np.concatenate(later_predictions), y[50:], 1)
    assert [model.weights_["ridge"], model.intercept_] == pytest.approx(coefficients)


def test_leave_one_out_works_with_r2():
    model = CooperativeEnsembleRegressor([RIDGE], cv=LeaveOneOut(), scoring="r2")
    assert model.fit(X[:25], y[:25]).results_.loc["ridge", "r2"] > 0


def test_groups_stay_whole_in_the_default_folds_and_in_tuning():
    # Copies of a row on both sides of a fold would make one neighbour perfect.
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(60), 3)
    table, noise = rng.normal(size=(60, 2))[groups], rng.normal(size=60)[groups]
    model = CooperativeEnsembleRegressor(
        [("near", KNeighborsRegressor(1))],
        param_grids={"near": {"n_neighbors": [60]}},
        random_state=0,
    ).fit(table, noise, groups=groups)
    assert model.results_.loc["near", "params"] == {"n_neighbors": 60}
    assert model.results_.loc["near", "r2"] < 0.1


def test_tuning_improves_a_member_and_skips_a_bad_setting():
    with pytest.warns(FitFailedWarning, match="skipped"):
        model = fit_ensemble(
            [("ridge", Ridge(1e4))], param_grids={"ridge": {"alpha": [-1, 0.1, 1e6]}}
        )
    assert model.named_estimators_.ridge.alpha == 0.1
    expected = cross_val_predict(Ridge(0.1), X, y, cv=FOLDS)
    assert model.member_predictions_["ridge"].to_numpy() == pytest.approx(expected)


def test_tuning_does_not_use_held_out_labels():
    _, test = list(FOLDS.split(X))[-1]
    shifted = y.copy()
    shifted[test] += 1000
    model = CooperativeEnsembleRegressor(
        [("constant", DummyRegressor(strategy="constant", constant=0))],
        param_grids={"constant": {"constant": [14, 200]}},
        scoring="r2",
        cv=FOLDS,
    ).fit(X, shifted)
    # Only the shifted rows favour 200.
    assert set(model.member_predictions_["constant"][test]) == {14}
    assert 200 in set(model.member_predictions_["constant"])


@pytest.mark.parametrize("stack", ["nonnegative", "least_squares"])
def test_a_constant_target_is_predicted(stack):
    model = CooperativeEnsembleRegressor([RIDGE, NEIGHBORS], cv=3, stack=stack).fit(
        X, np.full(200, 2.0)
    )
    assert model.predict(X) == pytest.approx(2)
