"""The named cohorts."""

import inspect
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.compose import TransformedTargetRegressor
from sklearn.decomposition import FastICA
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor
from sklearn.linear_model import (
    BayesianRidge,
    ElasticNet,
    Lasso,
    LassoLarsIC,
    LinearRegression,
    RidgeCV,
    TweedieRegressor,
)
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import SplineTransformer, StandardScaler
from sklearn.svm import SVR, LinearSVR
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils import all_estimators, get_tags

from rosa_sklearn._sklearn_compat import is_deprecated
from rosa_sklearn.learners import (
    GatedNetwork,
    QuickBoostedTrees,
    RelevanceGaussianProcess,
    SoftScaler,
)

Cohort = list[tuple[str, BaseEstimator]]

LARGE_ROW_COUNT = 5_000
# Their time or memory grows at least with the square of the rows.
QUADRATIC_COST_REGRESSORS = {
    "GaussianProcessRegressor",
    "KernelRidge",
    "NuSVR",
    "QuantileRegressor",
    "SVR",
}
# Meant for several targets, a constant, or (with its default radius) a few columns.
UNSUITABLE_REGRESSORS = {"CCA", "PLSCanonical", "DummyRegressor", "RadiusNeighborsRegressor"}

PAPER_GRIDS: dict[str, dict[str, list[Any]]] = {
    "mars": {"model__regressor__alpha": [1e-4, 1e-2]},
    "projection_pursuit": {"model__regressor__hidden_layer_sizes": [(1,), (6,)]},
    "independent_components": {"components__n_components": [1, 2]},
    "linear_svm": {"model__regressor__C": [0.1, 10]},
    "radial_svm": {"model__regressor__C": [0.25, 4, 16]},
    "nearest_neighbors": {"model__regressor__n_neighbors": [2, 9]},
    "tree": {"model__regressor__min_samples_leaf": [3, 10]},
    "random_forest": {"model__regressor__max_features": [1.0]},
    "xgboost_tree": {"model__regressor__max_depth": [2, 4]},
    "xgboost_dart": {"model__regressor__max_depth": [2, 4]},
    "xgboost_linear": {"model__regressor__alpha": [1e-4, 0.1]},
    "monotone_mlp": {"model__regressor__alpha": [0.1, 10]},
}


def make_cohort(name: str, n_samples: int) -> Cohort:
    """Return the members of a named cohort, sized for a number of rows.

    Parameters
    ----------
    name : {"default", "paper", "all"}
    n_samples : int
        Rows that the members will be fitted on.

    Returns
    -------
    list of (str, estimator)
        To edit or extend, and pass to `CooperativeEnsembleRegressor`.

    Examples
    --------
    >>> [name for name, _ in make_cohort("default", 25_000)]
    ['xgboost', 'network', 'matern_process', 'laplacian_process', 'ridge']
    """
    if name not in COHORTS:
        raise ValueError(f"name must be one of {sorted(COHORTS)}, not {name!r}.")
    cohort = COHORTS[name](n_samples)
    for _, member in cohort:
        if isinstance(member, Pipeline):  # its steps pass arrays, regardless of `set_config`
            member.set_output(transform="default")
    return cohort


def _make_default_cohort(n_samples: int) -> Cohort:
    def interpolate_setting(*values: float) -> float:
        """Interpolate between values for 30, 1,000 and 25,000 rows."""
        return float(np.exp(np.interp(np.log(n_samples), np.log([30, 1e3, 25e3]), np.log(values))))

    def add_soft_scaler(limit: float, model: BaseEstimator) -> Pipeline:
        return Pipeline([("scale", SoftScaler(limit)), ("model", model)])

    trees = QuickBoostedTrees(
        round(interpolate_setting(150, 500, 1200)), round(interpolate_setting(3, 5, 9))
    )
    network = GatedNetwork(
        hidden=(64, 64) if n_samples <= LARGE_ROW_COUNT else (192, 128, 64),
        n_steps=round(interpolate_setting(200, 1200, 12_000)),
        batch_size=round(interpolate_setting(16, 48, 256)),
        weight_decay=interpolate_setting(1, 0.7, 0.25),
    )
    process_params = {"n_steps": 16, "batch_size": 500}  # a step samples part of a large table
    if n_samples <= 2_000:
        process_params = {"n_steps": 10, "batch_size": min(max(350, n_samples // 3), 500)}
    # The result is the same, and above 500 rows the SVD takes a third of the time.
    ridge = RidgeCV(alphas=np.logspace(-4, 4, 17), gcv_mode="svd" if n_samples > 500 else None)
    cohort = [
        ("xgboost", trees),
        ("network", add_soft_scaler(4, network)),
        ("matern_process", add_soft_scaler(4, RelevanceGaussianProcess(1.5, **process_params))),
        (
            "laplacian_process",
            add_soft_scaler(1.5, RelevanceGaussianProcess(0.5, expert_rows=1000, **process_params)),
        ),
        ("ridge", add_soft_scaler(10, ridge)),
    ]
    if n_samples <= 2_000:  # beyond this a forest is very large, and far less accurate
        forest = ExtraTreesRegressor(50, max_features="sqrt", min_samples_split=5)
        cohort.append(("extra_trees", forest))
    return cohort


def _add_standard_scaling(model: BaseEstimator, **steps: BaseEstimator) -> Pipeline:
    """Standardise the inputs of `model` and, if it accepts negative values, its target."""
    if not get_tags(model).target_tags.positive_only:
        model = TransformedTargetRegressor(model, transformer=StandardScaler(), check_inverse=False)
    return Pipeline([("scale", StandardScaler()), *steps.items(), ("model", model)])


def _make_xgboost_members() -> dict[str, BaseEstimator]:
    import xgboost

    return {
        "xgboost_tree": xgboost.XGBRegressor(n_jobs=1),
        "xgboost_dart": xgboost.XGBRegressor(n_estimators=50, rate_drop=0.05, n_jobs=1),
        # XGBoost's deprecated linear booster is an elastic net fitted by coordinate descent too.
        "xgboost_linear": ElasticNet(alpha=1e-3),
    }


def _make_paper_cohort(n_samples: int) -> Cohort:
    def make_perceptron(width: int) -> MLPRegressor:
        return MLPRegressor(hidden_layer_sizes=(width,), activation="tanh", solver="lbfgs")

    models = {
        "linear": LinearRegression(),
        "generalized_linear": TweedieRegressor(power=0, alpha=0),
        "stepwise_aic": LassoLarsIC("aic"),
        "mars": Lasso(alpha=1e-3),
        "projection_pursuit": make_perceptron(3),
        "independent_components": LinearRegression(),
        "linear_gaussian_process": BayesianRidge(),
        "linear_svm": LinearSVR(epsilon=0.1),
        "radial_svm": SVR(),
        "nearest_neighbors": KNeighborsRegressor(),
        "tree": DecisionTreeRegressor(),
        "random_forest": RandomForestRegressor(max_features=1 / 3),
        **_make_xgboost_members(),
        "monotone_mlp": make_perceptron(8),
    }
    steps = {
        "mars": {"hinges": SplineTransformer(degree=1, extrapolation="linear")},
        "independent_components": {"components": FastICA(n_components=3)},
    }
    return [
        (name, _add_standard_scaling(model, **steps.get(name, {})))
        for name, model in models.items()
    ]


def _make_all_cohort(n_samples: int) -> Cohort:
    from xgboost import XGBRegressor

    excluded = UNSUITABLE_REGRESSORS | (
        QUADRATIC_COST_REGRESSORS if n_samples > LARGE_ROW_COUNT else set()
    )
    models = {
        name: regressor()
        for name, regressor in all_estimators("regressor")
        if name not in excluded and _is_standalone_regressor(regressor)
    }
    # The settings of XGBRFRegressor, which XGBoost has deprecated.
    forest = XGBRegressor(n_estimators=1, num_parallel_tree=100, learning_rate=1.0, n_jobs=1)
    forest.set_params(subsample=0.8, colsample_bynode=0.8, reg_lambda=1e-5)
    models |= {**_make_xgboost_members(), "xgboost_forest": forest}
    return [(name, _add_standard_scaling(model)) for name, model in models.items()]


def _is_standalone_regressor(regressor: type[BaseEstimator]) -> bool:
    """Return whether a class is current, needs no arguments, and maps a table to one target."""
    parameters = inspect.signature(regressor.__init__).parameters.values()
    needs_arguments = sum(parameter.default is parameter.empty for parameter in parameters) > 1
    deprecated = is_deprecated(regressor.__new__)
    if needs_arguments or deprecated or regressor is TransformedTargetRegressor:
        return False
    tags = get_tags(regressor())
    return tags.input_tags.two_d_array and tags.target_tags.single_output


COHORTS = {"default": _make_default_cohort, "paper": _make_paper_cohort, "all": _make_all_cohort}
