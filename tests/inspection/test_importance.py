import numpy as np
import pandas as pd
import pytest
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.decomposition import PCA
from sklearn.ensemble import VotingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import FeatureUnion, make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier, XGBRegressor

from rosa_sklearn import (
    BACDFeaturizer,
    CooperativeEnsembleRegressor,
    StructureRegressor,
    SymmetryFunctionFeaturizer,
    grouped_importance,
    make_classifier,
    make_cohort,
    make_regressor,
)
from rosa_sklearn.inspection._split import split_model

BACD_GROUPS = {"A", "T", "Geo", "SG"}


def make_trees():
    return XGBRegressor(n_estimators=5, max_depth=3, n_jobs=1)


def make_union():
    return FeatureUnion([("bacd", BACDFeaturizer()), ("g", SymmetryFunctionFeaturizer())])


def test_permutation_matches_the_formula_for_a_linear_model(descriptors):
    X, y = descriptors
    model = LinearRegression().fit(X, y)
    importances = grouped_importance(
        model, X, y, scoring="neg_mean_squared_error", n_repeats=20, random_state=0
    )
    # Shuffling a term adds twice its variance to the squared error.
    expected = 2 * np.var(X["rosa__e.free"] + 2 * X["rosa__e.band"]), 0, 2 * np.var(X["pressure"])
    assert list(importances.index) == ["e", "G1", "pressure"]
    np.testing.assert_allclose(importances, expected, rtol=0.05, atol=1e-12)


def test_a_group_is_shuffled_as_one(descriptors):
    X, y = descriptors
    X["rosa__e.band"] = X["rosa__e.free"] + 1e-3 * X["g__G1.Rs0.5"]
    y = X["rosa__e.band"] - X["rosa__e.free"] + X["pressure"]
    model = LinearRegression().fit(X, y)
    model.coef_ = np.array([-1.0, 0, 1, 1])
    assert abs(grouped_importance(model, X, y, random_state=0)["e"]) < 1e-4


def test_gain_matches_a_sum_over_the_splits(descriptors):
    X, y = descriptors
    model = make_trees().fit(X, y)
    splits = model.get_booster().trees_to_dataframe().query("Feature != 'Leaf'")
    expected = splits["Gain"][splits["Feature"].str.contains("__e.")].sum() / splits["Gain"].sum()
    fractions = grouped_importance(model, method="gain")
    assert fractions["e"] == pytest.approx(expected, rel=1e-4)
    assert fractions.sum() == pytest.approx(1)


def test_gain_follows_the_ensembles_weights(descriptors):
    X, y = descriptors
    members = [
        (name, make_pipeline(ColumnTransformer([("keep", "passthrough", columns)]), make_trees()))
        for name, columns in [("e", ["rosa__e.band"]), ("pressure", ["pressure"])]
    ]
    model = CooperativeEnsembleRegressor(members, cv=2, stack="least_squares", random_state=0)
    weights = pd.Series(model.fit(X, y).weights_)
    fractions = grouped_importance(model, method="gain")
    assert fractions.to_dict() == pytest.approx((weights / weights.sum()).to_dict())


@pytest.mark.parametrize("method", ["gain", "permutation"])
@pytest.mark.parametrize("output", ["default", "pandas"])
def test_pipeline_with_extra_columns(crystals, method, output):
    X = crystals[["structure", "T"]].assign(**{"p_0.5": 1.0}).reset_index(drop=True)
    columns = ColumnTransformer([("all", make_union(), "structure")], remainder="passthrough")
    model = make_pipeline(columns.set_output(transform=output), make_trees()).fit(X, X["T"])
    values = grouped_importance(model, X, X["T"], method=method, n_repeats=1, random_state=0)
    assert set(values.index) == BACD_GROUPS | {"G1", "G2", "T (input)", "p_0.5"}
    assert values.idxmax() == "T (input)"
    assert values["T"] == values["p_0.5"] == 0


def test_featurizes_once(crystals, monkeypatch):
    model = make_pipeline(make_union(), make_trees()).fit(crystals["structure"], crystals["a"])
    calls, run = [], BACDFeaturizer._create_job
    monkeypatch.setattr(
        BACDFeaturizer, "_create_job", lambda *a, **k: calls.append(1) or run(*a, **k)
    )
    importances = grouped_importance(
        model, iter(crystals["structure"]), crystals["a"], random_state=0
    )
    assert len(calls) == 1
    assert importances["SG"] == 0 < importances.max()


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(make_union(), StandardScaler(), PCA(2), Ridge()),
        GridSearchCV(make_pipeline(make_union(), Ridge()), {"ridge__alpha": [1, 2]}, cv=2),
        CooperativeEnsembleRegressor(
            [
                ("bacd", make_pipeline(BACDFeaturizer(), Ridge())),
                ("g", make_pipeline(SymmetryFunctionFeaturizer(), Ridge())),
            ],
            cv=2,
            early_stopping=False,
            max_error_ratio=np.inf,
            max_correlation=1,
            stack="least_squares",
            random_state=0,
        ),
        make_pipeline(
            make_regressor().set_params(featurizer=make_union(), estimator=Ridge(), target="log")
        ),
    ],
    ids=["mixing step", "search", "ensemble of pipelines", "nested model"],
)
def test_a_split_model_predicts_as_the_original(crystals, model):
    X = crystals["structure"]
    table, groups, predictor = split_model(model.fit(X, crystals["a"]), X)
    np.testing.assert_allclose(predictor.predict(table), model.predict(X))
    assert set(groups) - {"SG"} == BACD_GROUPS - {"SG"} | {"G1", "G2"}


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_recommended_regressor(crystals, preset):
    X, y = crystals[["structure", "T"]], 2 * crystals["T"].to_numpy()
    model = make_regressor(preset, random_state=0).set_params(target="plain", ignored_groups=())
    if preset == "default":
        model.set_params(estimator__estimators=make_cohort("default", 20)[:1], estimator__cv=2)
    model.fit(X, y)
    for method in ("gain", "permutation"):
        values = grouped_importance(model, X, y, method=method, n_repeats=1, random_state=0)
        assert set(values.index) > BACD_GROUPS | {"VBM", "CBM", "e", "G1", "G2"}
        assert values["T (input)"] > values["SG"] == 0


def test_permutation_reaches_the_linear_baseline(crystals):
    X, y = crystals[["structure", "T"]], 3 * crystals["T"].to_numpy()
    model = make_regressor().set_params(
        featurizer=make_union(), estimator=Ridge(), target="residual"
    )
    importances = grouped_importance(model.fit(X, y), X, y, random_state=0)
    assert importances.pop("T (input)") > 1
    assert importances.abs().max() < 1e-3


def test_a_regressor_does_not_read_files_again_for_each_shuffle(crystals, tmp_path):
    paths = [tmp_path / f"{row}.vasp" for row in range(len(crystals))]
    for crystal, path in zip(crystals["structure"], paths, strict=True):
        crystal.write(path)
    model = make_regressor().set_params(featurizer=make_union(), estimator=Ridge(), target="plain")
    expected = model.fit(paths, crystals["a"]).predict(paths)
    table, _, predictor = split_model(model, paths)
    for path in paths:
        path.unlink()
    np.testing.assert_allclose(predictor.predict(table), expected)


def test_classifier_with_named_classes(crystals):
    X, y = crystals[["structure", "T"]], np.where(crystals["T"] > 0, "hot", "cold")
    members = [
        ("trees", XGBClassifier(n_estimators=5, n_jobs=1)),
        ("linear", make_pipeline(StandardScaler(), LogisticRegression(C=1e-4))),
    ]
    model = make_classifier().set_params(estimator=VotingClassifier(members, voting="soft"))
    model.fit(X, y)
    for options in ({"method": "gain"}, {"scoring": "roc_auc"}, {}):
        values = grouped_importance(model, X, y, n_repeats=2, random_state=0, **options)
        assert values.idxmax() == "T (input)"


def test_several_targets(descriptors):
    X, y = descriptors
    inputs = {"all": X, "few": X[["pressure"]]}
    targets = pd.DataFrame({"all": y, "few": X["pressure"]})
    models = {name: Ridge().fit(inputs[name], targets[name]) for name in inputs}
    table = grouped_importance(models, inputs, targets, random_state=0)
    single_target = grouped_importance(models["all"], X, y, random_state=0)
    np.testing.assert_array_equal(table["all"], single_target)
    assert list(table["few"].dropna().index) == ["pressure"]
    with pytest.raises(ValueError, match="y has no entry for the model 'few'"):
        grouped_importance(models, inputs, {"all": y})


def test_invalid_arguments_are_rejected(descriptors, crystals):
    X, y = descriptors
    ridge = Ridge().fit(X, y)
    wrapped = TransformedTargetRegressor(make_pipeline(make_union(), Ridge()))
    wrapped.fit(crystals["structure"], crystals["a"])
    for error, message, arguments, method in [
        (ValueError, "needs X and y", [ridge], "permutation"),
        (ValueError, "method must be", [ridge], "cover"),
        (ValueError, "contains none", [ridge], "gain"),
        (
            ValueError,
            "contains none",
            [XGBRegressor(booster="gblinear", n_jobs=1).fit(X, y)],
            "gain",
        ),
        (ValueError, "feature_names_in_", [make_trees().fit(X.to_numpy(), y)], "gain"),
        (ValueError, "two rows", [ridge, X[:1], y[:1]], "permutation"),
        (TypeError, "as a DataFrame", [ridge, X.to_numpy(), y], "permutation"),
        (TypeError, "Cannot extract", [wrapped, crystals["structure"], y], "permutation"),
        (NotFittedError, "not fitted", [make_regressor()], "gain"),
    ]:
        with pytest.raises(error, match=message):
            grouped_importance(*arguments, method=method)


def test_other_columns_of_the_table_are_not_opened_as_files(crystals, monkeypatch):
    model = StructureRegressor(make_union(), Ridge(), target="plain", extensive=True)
    model.fit(crystals[["structure", "T"]], crystals["a"])
    expected = grouped_importance(model, crystals, crystals["a"], random_state=0)
    monkeypatch.delattr("rosa_sklearn.io._convert._read_geometry")
    importances = grouped_importance(
        model, crystals.assign(file="a.xyz"), crystals["a"], random_state=0
    )
    pd.testing.assert_series_equal(importances, expected)
