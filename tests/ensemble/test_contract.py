"""The ensemble as a scikit-learn estimator."""

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from pymatgen.core import Lattice, Structure
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import make_friedman1
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils.estimator_checks import check_estimator, parametrize_with_checks

from rosa_sklearn import CooperativeEnsembleRegressor
from rosa_sklearn.ensemble._cohorts import make_cohort
from rosa_sklearn.learners import GatedNetwork, QuickBoostedTrees, RelevanceGaussianProcess

X, y = make_friedman1(80, noise=0.3, random_state=0)
SUBSAMPLING_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": "members draw rows at random"
}


def make_small_ensemble(**params):
    cohort = [("weak", Ridge(30)), ("ridge", Ridge(0.1)), ("near", KNeighborsRegressor(3))]
    return CooperativeEnsembleRegressor(cohort, **{"cv": 3, "random_state": 0} | params)


def make_two_step_cohort(name, n_samples):
    cohort = make_cohort(name, n_samples)
    for _, member in cohort:
        step_count_keys = [
            key for key in member.get_params() if key.endswith(("n_steps", "n_estimators"))
        ]
        member.set_params(**dict.fromkeys(step_count_keys, 2))
    return cohort


@pytest.fixture
def two_step_cohort(monkeypatch):
    monkeypatch.setattr("rosa_sklearn.ensemble._cooperative.make_cohort", make_two_step_cohort)


@pytest.mark.filterwarnings("error::sklearn.exceptions.FitFailedWarning")
@parametrize_with_checks(
    [
        CooperativeEnsembleRegressor([("weak", Ridge(10)), ("ridge", Ridge(0.1))], cv=2),
        CooperativeEnsembleRegressor(cv=2),
    ],
    expected_failed_checks=lambda model: (
        SUBSAMPLING_FAILURES if model.estimators == "default" else {}
    ),
)
def test_scikit_learn_checks(estimator, check, two_step_cohort):
    check(estimator)


@pytest.mark.parametrize("learner", [GatedNetwork, QuickBoostedTrees, RelevanceGaussianProcess])
@pytest.mark.filterwarnings("error::sklearn.exceptions.FitFailedWarning")
def test_the_checks_fail_when_one_learner_cannot_fit(learner, two_step_cohort, monkeypatch):
    monkeypatch.setattr(learner, "_fit_standardised", lambda *_: 1 / 0)
    with pytest.raises(FitFailedWarning, match="ZeroDivisionError"):
        check_estimator(CooperativeEnsembleRegressor(cv=2))


def test_grid_search_reaches_a_members_parameter():
    model = CooperativeEnsembleRegressor([("ridge", Ridge())], cv=2, random_state=0)
    search = GridSearchCV(model, {"ridge__alpha": [1e6, 0.1]}, cv=2).fit(X, y)
    assert search.best_estimator_.named_estimators_.ridge.alpha == 0.1


def test_a_member_can_be_replaced_by_name():
    model = make_small_ensemble().set_params(near=DecisionTreeRegressor(), near__max_depth=2)
    assert model.estimators[2][1].max_depth == 2


def test_prediction_is_the_weighted_sum_of_the_transform():
    model = make_small_ensemble().set_output(transform="pandas").fit(X, y)
    columns = model.transform(X)
    assert columns["ridge"].to_numpy() == pytest.approx(Ridge(0.1).fit(X, y).predict(X))
    expected = columns @ pd.Series(model.weights_) + model.intercept_
    assert model.predict(X) == pytest.approx(expected.to_numpy())


def test_metadata_routing_passes_groups_and_weights():
    groups, weights = np.arange(80) % 8, np.linspace(0.1, 3, 80)
    with config_context(enable_metadata_routing=True):
        model = make_small_ensemble(cv=GroupKFold(3)).set_fit_request(sample_weight=True)
        model.set_score_request(sample_weight=False)
        params = {"groups": groups, "sample_weight": weights}
        options = {"return_estimator": True, "return_indices": True}
        routed = cross_validate(model, X, y, cv=GroupKFold(2), params=params, **options)
    rows = routed["indices"]["train"][0]
    direct = make_small_ensemble(cv=GroupKFold(3)).fit(
        X[rows], y[rows], weights[rows], groups[rows]
    )
    assert routed["estimator"][0].predict(X) == pytest.approx(direct.predict(X))


@pytest.mark.parametrize(
    "wrap",
    [
        make_pipeline,
        lambda ridge: make_pipeline(TransformedTargetRegressor(ridge)),
        lambda ridge: GridSearchCV(ridge, {"alpha": [1]}, cv=2),
    ],
)
def test_weights_reach_a_wrapped_regressor(wrap):
    weights = np.linspace(0.1, 9, 80)
    model = CooperativeEnsembleRegressor([("only", wrap(Ridge()))], cv=2).fit(X, y, weights)
    assert model.transform(X)[:, 0] == pytest.approx(Ridge().fit(X, y, weights).predict(X))


def test_rows_of_weight_zero_do_not_reach_a_member_that_takes_no_weights():
    weights = np.arange(80) % 4 > 0
    model = CooperativeEnsembleRegressor([("near", KNeighborsRegressor())], cv=3).fit(X, y, weights)
    expected = KNeighborsRegressor().fit(X[weights], y[weights]).predict(X)
    assert model.transform(X)[:, 0] == pytest.approx(expected)


@pytest.mark.parametrize(("cv", "groups"), [(None, None), (3, np.arange(80) // 3)])
def test_rows_of_weight_zero_equal_absent_rows(cv, groups):
    kept = np.arange(80) % 8 == 3 if cv is None else np.arange(80) % 2 == 0
    kept[:20] = False  # without cv, this leaves fewer rows than the usual number of folds
    model = CooperativeEnsembleRegressor(cv=cv, random_state=0)
    weighted = clone(model).fit(X, np.where(kept, y, 1e6), kept, groups)
    absent = model.fit(X[kept], y[kept], groups=None if groups is None else groups[kept])
    pd.testing.assert_frame_equal(weighted.fold_scores_, absent.fold_scores_)
    assert weighted.predict(X) == pytest.approx(absent.predict(X))
    assert np.isnan(weighted.held_out_predictions_[~kept]).all()


@pytest.mark.filterwarnings("error::sklearn.exceptions.FitFailedWarning")
@pytest.mark.parametrize("sizes", [[79, 1], [40, 40], [77, 1, 1, 1]])
def test_few_and_unequal_groups_are_fitted(sizes):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    model = CooperativeEnsembleRegressor(random_state=0).fit(X, y, groups=groups)
    assert model.score(*make_friedman1(200, random_state=1)) > 0.6


def test_pipelines_receive_structures_unchanged():
    def make_cubic_structures(sides, n_atoms):
        positions = np.linspace(0, 0.5, 3 * n_atoms).reshape(-1, 3)
        return [Structure(Lattice.cubic(side), ["Si"] * n_atoms, positions) for side in sides]

    volume = FunctionTransformer(lambda structures: [[s.volume] for s in structures])
    sides = np.linspace(3, 6, 12)
    model = CooperativeEnsembleRegressor([("volume", make_pipeline(volume, Ridge(1e-9)))], cv=3)
    model.fit(make_cubic_structures(sides, 2), sides**3)
    assert model.predict(make_cubic_structures([4], 3)) == pytest.approx([64])
    assert not hasattr(model, "n_features_in_")


def test_dask_and_one_job_agree():
    distributed = pytest.importorskip("distributed")
    client = distributed.Client(processes=False, n_workers=1, dashboard_address=None)
    with client, parallel_config(backend="dask"):
        model = make_small_ensemble(n_jobs=2).fit(X, y)
    assert model.predict(X) == pytest.approx(make_small_ensemble().fit(X, y).predict(X))


def test_seed_determines_the_result():
    cohort = [("tree", make_pipeline(DecisionTreeRegressor(splitter="random")))]
    model = CooperativeEnsembleRegressor(cohort, cv=2)
    first, again, other = (
        clone(model).set_params(random_state=seed).fit(X[:60], y[:60]).predict(X[60:])
        for seed in (1, 1, 2)
    )
    np.testing.assert_array_equal(first, again)
    assert not np.allclose(first, other)


def test_verbose_names_what_is_dropped(capsys):
    make_small_ensemble().fit(X, y)
    assert not capsys.readouterr().out
    make_small_ensemble(verbose=1).fit(X, y)
    assert "Dropped weak" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"estimators": "best"}, "'default'"),
        ({"estimators": []}, "non-empty list"),
        ({"estimators": [Ridge()]}, r"\(name, estimator\) pairs"),
        ({"estimators": [("a", Ridge()), ("a", Ridge())]}, "not unique"),
        ({"estimators": [("a", LogisticRegression())]}, "'a' is not a regressor"),
        ({"param_grids": {"rigde": {"alpha": [1]}}}, "rigde"),
        ({"param_grids": {"ridge": {"alhpa": [1]}}}, "alhpa"),
    ],
)
def test_bad_settings_are_named(params, message):
    with pytest.raises(ValueError, match=message):
        CooperativeEnsembleRegressor(**params).fit(X, y)


def test_a_missing_value_is_named_by_its_row():
    table, labels = X.copy(), y.copy()
    table[7, 2] = labels[5] = np.nan
    with pytest.raises(ValueError, match="row 7, column 2"):
        CooperativeEnsembleRegressor().fit(table, y)
    with pytest.raises(ValueError, match=r"y contains NaN.* row 5"):
        CooperativeEnsembleRegressor().fit(X, labels)


def test_a_forest_predicts_in_the_ensemble_as_it_does_alone():
    table = np.random.default_rng(0).normal(size=(40, 3))
    members = [("forest", ExtraTreesRegressor(5, random_state=0))]
    model = CooperativeEnsembleRegressor(members, cv=2).fit(table[:30], table[:30, 0])
    expected = model.named_estimators_.forest.predict(table[30:])
    assert model.transform(table[30:])[:, 0] == pytest.approx(expected, rel=1e-12)
