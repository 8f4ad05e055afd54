"""The co-model as a scikit-learn meta-estimator."""

import warnings
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn import config_context
from sklearn.base import BaseEstimator, RegressorMixin, TransformerMixin
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.exceptions import FitFailedWarning
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.utils import Bunch, Tags, check_random_state, get_tags, indexable
from sklearn.utils.validation import (
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from rosa_sklearn._sklearn_compat import (
    BaseComposition,
    Interval,
    StrOptions,
    check_feature_names_in,
    check_sample_weight,
)
from rosa_sklearn.ensemble._candidate import Candidate, make_candidate, make_report
from rosa_sklearn.ensemble._cohorts import COHORTS, PAPER_GRIDS, make_cohort
from rosa_sklearn.ensemble._folds import make_folds
from rosa_sklearn.ensemble._problem import Problem
from rosa_sklearn.ensemble._runner import open_runner
from rosa_sklearn.ensemble._selector import EnsembleSelector
from rosa_sklearn.learners import can_skip_validation

_MAX_DIRECT_FOREST_ROWS = 1000


class CooperativeEnsembleRegressor(RegressorMixin, TransformerMixin, BaseComposition):
    """A linear stack of the regressors that survive cross-validation: the co-model.

    A cohort of unlike regressors is cross-validated. Those that fail, are too slow, score
    poorly or duplicate a better one are dropped, and the rest are tuned. The model is
    f = Σ αₖ Mₖ + β, fitted on held-out predictions; only members with weight are kept.

    Parameters
    ----------
    estimators : {"default", "paper", "all"} or list of (str, estimator), default="default"
        A named cohort, for a table of finite numbers, or your own members, which get `X`
        untouched: pipelines can take structures.
    param_grids : dict, optional
        A member's name to its grid, as for `GridSearchCV`. The member as given competes too.
        By default only the "paper" cohort is tuned; `{}` turns that off.
    scoring : str or callable, default="neg_mean_absolute_error"
        Any scikit-learn scorer for regression.
    cv : int, splitter or iterable of splits, optional
        A number means shuffled folds that keep `groups` whole. The default is 10 folds, 5 above
        2,000 rows and 3 above 10,000.
    early_stopping : bool, default=True
        After a few folds, stop members that are clearly worse and get no weight in the stack.
    max_error_ratio : float, default=3.0
        Drop a member whose distance from a perfect score is over this many times the best's.
    correlate : {"residuals", "scores"}, default="residuals"
        Rank correlation of held-out residuals, or Pearson's of per-fold scores, as published.
    max_correlation : float, default=0.97
        Of a pair correlated more than this, drop the worse.
    stack : {"nonnegative", "least_squares"}, default="nonnegative"
        Non-negative, lightly regularised weights, or plain least squares, as published.
    min_weight : float, default=0.08
        The minimum weight for which the non-negative stack keeps a member.
    time_limit : float, optional
        Seconds allowed for each fit of a member. Members then run in local child processes,
        so one that hangs or crashes is only dropped.
    n_jobs : int, optional
        Fits run at once, with joblib's meaning.
    random_state : int, RandomState or None, default=None
        Seeds the folds, and every member that has no seed of its own.
    verbose : int, default=0
        Print each step and each dropped member.

    Attributes
    ----------
    named_estimators_ : Bunch
        The kept members, fitted on all rows.
    weights_ : dict of str to float
        Their weights αₖ, in the order of `transform`'s columns.
    intercept_ : float
        β.
    held_out_predictions_ : ndarray of shape (n_samples,)
        The stack of the members' held-out predictions; NaN for a row never held out.
    member_predictions_ : DataFrame of shape (n_samples, n_candidates)
        Each candidate's held-out predictions; NaN where it made none.
    fold_scores_ : DataFrame of shape (n_folds, n_candidates)
    correlation_ : DataFrame
        Between the candidates that finished every fold, before tuning.
    results_ : DataFrame
        A row for each candidate: `score`, `mae`, `rmse` and `r2` over the `folds` it finished,
        `seconds`, `weight`, tuned `params`, and its `reason` for being dropped.
    n_features_in_, feature_names_in_
        Defined when `X` is a table.

    Examples
    --------
    >>> from sklearn.datasets import make_regression
    >>> from sklearn.dummy import DummyRegressor
    >>> from sklearn.linear_model import Ridge
    >>> X, y = make_regression(n_samples=60, n_features=4, noise=1, random_state=0)
    >>> cohort = [("ridge", Ridge()), ("mean", DummyRegressor())]
    >>> model = CooperativeEnsembleRegressor(cohort, random_state=0).fit(X, y)
    >>> list(model.weights_)
    ['ridge']
    >>> model.results_.loc["mean", "reason"].split(":")[0]
    'poor'
    """

    # Ignoring groups would leak, so they are requested by default.
    __metadata_request__fit: ClassVar = {"groups": True}

    _parameter_constraints: ClassVar = {
        "estimators": [StrOptions(set(COHORTS)), list],
        "param_grids": [dict, None],
        "scoring": [StrOptions(set(get_scorer_names())), callable],
        "cv": ["cv_object"],
        "early_stopping": ["boolean"],
        "max_error_ratio": [Interval(Real, 1, np.inf, closed="both")],
        "correlate": [StrOptions({"residuals", "scores"})],
        "max_correlation": [Interval(Real, 0, 1, closed="both")],
        "stack": [StrOptions({"nonnegative", "least_squares"})],
        "min_weight": [Interval(Real, 0, 1, closed="both")],
        "time_limit": [Interval(Real, 0, None, closed="neither"), None],
        "n_jobs": [Integral, None],
        "random_state": ["random_state"],
        "verbose": ["verbose"],
    }

    def __init__(
        self,
        estimators: str | list[tuple[str, BaseEstimator]] = "default",
        *,
        param_grids: dict[str, Any] | None = None,
        scoring: Any = "neg_mean_absolute_error",
        cv: Any = None,
        early_stopping: bool = True,
        max_error_ratio: float = 3.0,
        correlate: str = "residuals",
        max_correlation: float = 0.97,
        stack: str = "nonnegative",
        min_weight: float = 0.08,
        time_limit: float | None = None,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
    ) -> None:
        self.estimators = estimators
        self.param_grids = param_grids
        self.scoring = scoring
        self.cv = cv
        self.early_stopping = early_stopping
        self.max_error_ratio = max_error_ratio
        self.correlate = correlate
        self.max_correlation = max_correlation
        self.stack = stack
        self.min_weight = min_weight
        self.time_limit = time_limit
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Select, weight and fit the members.

        `sample_weight` weights the scores, the stack and each member whose final step takes
        weights; rows of weight 0 are left out. Rows with one label in `groups` share a fold.
        """
        self._validate_params()
        self._validate_members()
        if y is None:
            raise ValueError("The ensemble requires y to be passed, but the target y is None.")
        target = _check_finite(column_or_1d(y, dtype=np.float64, warn=True), "y")
        X, target, groups = indexable(self._validate_features(X, reset=True), target, groups)
        rows, weight = np.arange(len(target)), None
        if sample_weight is not None:
            weight = check_sample_weight(sample_weight, target, ensure_non_negative=True)
            rows = np.flatnonzero(weight)

        rng = check_random_state(self.random_state)
        folds = make_folds(self.cv, X, target, groups, rng.randint(2**31 - 1), weight)
        if not folds:
            raise ValueError("No fold has rows of non-zero weight both to fit and to hold out.")
        candidates = self._create_candidates(len(rows), rng)
        problem = Problem(X, target, weight, groups, get_scorer(self.scoring))

        # Metadata is routed as far as this estimator, which passes weights to the members itself.
        with (
            config_context(enable_metadata_routing=False),
            open_runner(problem, self.n_jobs, self.time_limit) as run_trials,
        ):
            selector = EnsembleSelector(
                problem, folds, candidates, run_trials, self.min_weight, self.verbose
            )
            selector.cross_validate(self.early_stopping)
            completed, correlation = (
                selector.remaining,
                selector.compute_correlation(self.correlate),
            )
            selector.drop_inaccurate_candidates(self.max_error_ratio)
            selector.drop_correlated_candidates(correlation, completed, self.max_correlation)
            selector.tune_candidates()
            self.intercept_ = selector.stack_and_refit(self.stack == "least_squares", rows)

        kept = selector.remaining
        self.named_estimators_ = Bunch(**{member.name: member.model for member in kept})
        self.weights_ = {member.name: member.weight for member in kept}
        stacked = np.sum([member.weight * member.held_out for member in kept], axis=0)
        self.held_out_predictions_ = stacked + self.intercept_
        self._report = make_report(problem, len(folds), candidates, completed, correlation)
        if failures := [
            f"{member.name}: {member.reason}" for member in candidates if member.failed
        ]:
            message = "\n  ".join(
                ["These members failed, and were dropped from the ensemble.", *failures]
            )
            warnings.warn(message, FitFailedWarning, stacklevel=2)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return the weighted sum of the kept members' predictions, plus the intercept."""
        return self._predict_members(X) @ list(self.weights_.values()) + self.intercept_

    def transform(self, X: Any) -> np.ndarray:
        """Return the kept members' predictions, a column for each key of `weights_`."""
        return self._predict_members(X)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Return the kept members' names."""
        check_is_fitted(self)
        check_feature_names_in(self, input_features, generate_names=False)
        return np.array(list(self.weights_), dtype=object)

    @property
    def results_(self) -> pd.DataFrame:
        return self._build_report_table("results").rename_axis("member")

    @property
    def member_predictions_(self) -> pd.DataFrame:
        return self._build_report_table("predictions")

    @property
    def fold_scores_(self) -> pd.DataFrame:
        return self._build_report_table("fold_scores").rename_axis("fold")

    @property
    def correlation_(self) -> pd.DataFrame:
        return self._build_report_table("correlation")

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters, with those of listed members as `name__parameter`."""
        return self._get_params("estimators", deep=deep and isinstance(self.estimators, list))

    def set_params(self, **params: Any) -> Self:
        """Set parameters, a listed member's too, or replace a member by its name."""
        return self._set_params("estimators", **params)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "weights_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if isinstance(self.estimators, list):
            inputs = [get_tags(member).input_tags for _, member in self.estimators]
            tags.input_tags.allow_nan = any(member.allow_nan for member in inputs)
            tags.input_tags.sparse = any(member.sparse for member in inputs)
        return tags

    def _build_report_table(self, name: str) -> pd.DataFrame:
        check_is_fitted(self)
        return pd.DataFrame(**self._report[name], copy=True)

    def _validate_features(self, X: Any, reset: bool) -> Any:
        if isinstance(self.estimators, str):
            table = validate_data(self, X, reset=reset, dtype=np.float64, ensure_all_finite=False)
            return _check_finite(table, "X")
        # A structure is a sequence too, but its atoms are not columns.
        if len(getattr(X, "shape", ())) == 2:
            validate_data(self, X, reset=reset, skip_check_array=True)
        elif reset:
            self.__dict__.pop("n_features_in_", None)
            self.__dict__.pop("feature_names_in_", None)
        return X

    def _validate_members(self) -> None:
        if isinstance(self.estimators, str):
            return
        are_pairs = [isinstance(pair, tuple | list) and len(pair) == 2 for pair in self.estimators]
        if not are_pairs or not all(are_pairs):
            raise ValueError("estimators must be a non-empty list of (name, estimator) pairs.")
        self._validate_names([name for name, _ in self.estimators])

    def _create_candidates(self, n_samples: int, rng: np.random.RandomState) -> list[Candidate]:
        cohort = self.estimators
        if isinstance(cohort, str):
            cohort = make_cohort(cohort, n_samples)
        names = [name for name, _ in cohort]
        grids = self.param_grids
        if grids is None:
            grids = PAPER_GRIDS if self.estimators == "paper" else {}
        if unknown := sorted(set(grids) - set(names)):
            raise ValueError(f"param_grids names {unknown}, but the members are {names}.")
        return [
            make_candidate(name, estimator, grids.get(name), rng.randint(2**31 - 1))
            for name, estimator in cohort
        ]

    def _predict_members(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        if not can_skip_validation(self, X):
            X = self._validate_features(X, reset=False)
        columns = [_predict_member(model, X) for model in self.named_estimators_.values()]
        return np.column_stack(columns).astype(np.float64)


def _predict_member(member: BaseEstimator, X: Any) -> np.ndarray:
    is_forest = type(member) is ExtraTreesRegressor
    if is_forest and can_skip_validation(member, X) and len(X) <= _MAX_DIRECT_FOREST_ROWS:
        # The forest's own method starts a job for each tree, which takes ten times as long.
        features = np.ascontiguousarray(X, np.float32)
        return np.mean(
            [tree.tree_.predict(features).ravel() for tree in member.estimators_], axis=0
        )
    return member.predict(X)


def _check_finite(values: np.ndarray, name: str) -> np.ndarray:
    if len(invalid_indices := np.argwhere(~np.isfinite(values))):
        location = ", column ".join(map(str, invalid_indices[0]))
        raise ValueError(f"Input {name} contains NaN or infinity in row {location}.")
    return values
