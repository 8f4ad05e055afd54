"""A regressor that takes structures."""

import warnings
from collections.abc import Mapping
from numbers import Real
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import check_scalar
from sklearn.utils.metaestimators import available_if

from rosa_sklearn._sklearn_compat import StrOptions
from rosa_sklearn.featurizers import FeatureSet
from rosa_sklearn.models._regression_target import (
    Bounds,
    RegressionTargetModel,
    keeps_held_out_predictions,
)
from rosa_sklearn.models._structure_model import StructureModel, TargetAttribute
from rosa_sklearn.models._target_transformer import TARGET_FORMS

_PER_TARGET_DEFAULTS = {"extensive": "auto", "bounds": None}


def _check_intervals_available(model: StructureRegressor) -> bool:
    if model.__sklearn_is_fitted__():
        is_available = next(iter(model._targets.values())).held_out_predictions_ is not None
    else:
        is_available = keeps_held_out_predictions(model.estimator)
    if not is_available:
        raise AttributeError(
            f"Intervals need held-out predictions, which {type(model.estimator).__name__} "
            "does not keep. Make it the member of a CooperativeEnsembleRegressor."
        )
    return True


class StructureRegressor(RegressorMixin, StructureModel[RegressionTargetModel]):
    """Descriptors, a regressor, intervals and verdicts. `make_regressor` builds the usual one.

    `X` is a column of structures, or a DataFrame with a "structure" column and numeric ones.

    Parameters
    ----------
    featurizer : transformer
    estimator : regressor
        Intervals need one with `held_out_predictions_`, such as `CooperativeEnsembleRegressor`.
    target : {"auto", "plain", "log", "residual"}, default="auto"
        Learn y, its logarithm, or its residual from a robust linear fit on the element
        fractions, the one-shot energy and the extra columns. "auto" cross-validates the three.
    extensive : bool, "auto" or dict, default="auto"
        Whether y grows with the number of atoms, as a total energy does; it is then learnt per
        atom. "auto" cross-validates both ways. A dict gives the value for some of several targets.
    bounds : (low, high) or dict, optional
        Limits that y cannot exceed; either may be None. Predictions and intervals are clipped to
        them. A dict gives the limits for some of several targets.
    ignored_groups : tuple of str, default=()
        Groups of descriptors, such as "SG", that the estimator does not get.
    on_error : {"raise", "nan"}, default="raise"
        Stop at a row that cannot be featurized, or skip it in `fit` and predict NaN for it.
    random_state : int, RandomState or None
        Seeds the choice of `target` and the intervals.
    site_column : str, optional
        The column of X with the index of each row's atom, if `featurizer` is a `SiteFeaturizer`.
    network : bool or "auto", default=False
        Whether a graph network over the atoms and bonds is blended with the estimator. "auto" tries
        it from 400 rows on, and keeps it if it lowers the held-out error. True trains it on every
        fold, whatever the first one shows.

    Attributes
    ----------
    featurizer_, estimator_
        The fitted copies.
    network_ : GraphNetworkEnsemble or None
        The graph networks and their `weight_`; None if they were not tried.
    extra_columns_, descriptor_names_ : list
        The numeric input columns, and the names of all that the estimator sees.
    target_ : str
        The form that was learnt.
    extensive_ : bool
        Whether it was learnt per atom.
    held_out_predictions_ : ndarray of shape (n_samples,) or None
        For each training row, a prediction made without its group; NaN if there was none. With
        several targets, it has a column for each.
    groups_ : ndarray of shape (n_samples,)
        The number of each training row's group; −1 for a row that was not used.
    elements_ : list of str
    input_ranges_ : dict
        The elements of the training structures, and each extra input's minimum and maximum.
    background_ : ndarray
        A sample of the training descriptors, with which `explain` compares a new row.
    typical_output_ : float
        The mean prediction for those rows.
    target_models_ : dict
        Only with several targets: a fitted model for each, which has its own `estimator_`,
        `target_`, `extensive_`, `groups_` and `background_`.
    """

    _parameter_constraints: ClassVar[dict[str, list]] = {
        **StructureModel._parameter_constraints,
        "target": [StrOptions({"auto", *TARGET_FORMS})],
        "extensive": ["boolean", StrOptions({"auto"}), dict],
        "bounds": [tuple, list, dict, None],
        "random_state": ["random_state"],
    }

    target_ = TargetAttribute()
    extensive_ = TargetAttribute()

    def __init__(
        self,
        featurizer: Any,
        estimator: Any,
        *,
        target: str = "auto",
        extensive: bool | str | dict[Any, bool] = "auto",
        bounds: Bounds | dict[Any, Bounds] | None = None,
        ignored_groups: tuple[str, ...] = (),
        on_error: str = "raise",
        random_state: int | np.random.RandomState | None = None,
        site_column: str | None = None,
        network: bool | str = False,
    ) -> None:
        self.featurizer = featurizer
        self.estimator = estimator
        self.target = target
        self.extensive = extensive
        self.bounds = bounds
        self.ignored_groups = ignored_groups
        self.on_error = on_error
        self.random_state = random_state
        self.site_column = site_column
        self.network = network

    @property
    def held_out_predictions_(self) -> np.ndarray | None:
        columns: list = [target.held_out_predictions_ for target in self._targets.values()]
        return None if columns[0] is None else self._stack_targets(columns)

    def predict(self, X: Any) -> np.ndarray:
        """Return a prediction for each structure; with several targets, a column for each.

        One `ExtrapolationWarning` is issued if any structure is unlike the training set.
        """
        return self._stack_targets([outputs[:, 0] for outputs in self._predict_outputs(X)])

    @available_if(_check_intervals_available)
    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Return rows of (low, high) that contain the true value with the probability `coverage`.

        An unfamiliar structure gets a wider interval or, if no training rows can calibrate one,
        the whole range that the bounds allow. With several targets, the shape is
        (structures, targets, 2).
        """
        if message := self._check_coverage(coverage):
            raise ValueError(message)
        outputs = self._predict_outputs(X, coverage)
        return self._stack_targets([target_outputs[:, 1:] for target_outputs in outputs])

    def assess(self, X: Any, coverage: float = 0.9) -> pd.DataFrame:
        """Return each structure's prediction, with how far it can be trusted.

        Returns
        -------
        DataFrame
            ``prediction``; ``low`` and ``high``, if the model gives intervals; ``familiar``,
            whether the structure is like the training set; the ``reason`` if it is not; and the
            ``nearest`` training row, by its index label or position, with its ``nearest_formula``
            and its value of the target, ``nearest_label``. With several targets,
            ``table[target]`` has these columns.
        """
        return self._assess_rows(X, None, self._resolve_coverage(coverage))

    def assess_features(self, X: Any, features: FeatureSet, coverage: float = 0.9) -> pd.DataFrame:
        """Return `assess(X)` from the computed `features` of X. Failed rows get NaN."""
        return self._assess_rows(X, features, self._resolve_coverage(coverage))

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return R², averaged over the targets, on the rows with a label and a prediction."""
        return self._compute_mean_score(r2_score, self.predict(X), y, sample_weight)

    def predict_from_descriptors(self, X: Any, table: ArrayLike) -> np.ndarray:
        """Predict for the structures of `X` from a modified copy of ``descriptors(X)``."""
        return self.descriptor_predictor(X)(table)

    def _make_target_models(self, names: list) -> list[RegressionTargetModel]:
        for parameter in _PER_TARGET_DEFAULTS:
            value = getattr(self, parameter)
            if isinstance(value, Mapping) and (len(names) == 1 or set(value) - set(names)):
                raise ValueError(
                    f"{parameter} may be a dict only for several targets, with their names as "
                    f"keys. The keys are {list(value)}, and y has {names}."
                )
        regressors = [self._copy_for_target(name) for name in names]
        for regressor in regressors:
            regressor._validate_params()
            if self.site_column is not None and regressor.extensive is True:
                raise ValueError(
                    "A property of sites is not extensive; got extensive=True with "
                    f"site_column={self.site_column!r}."
                )
        return [RegressionTargetModel(self.target, one.extensive, one.bounds) for one in regressors]

    def _copy_for_target(self, name: Any) -> Any:
        regressor = super()._copy_for_target(name)
        for parameter, default in _PER_TARGET_DEFAULTS.items():
            if isinstance(value := getattr(self, parameter), Mapping):
                setattr(regressor, parameter, value.get(name, default))
        return regressor

    def _find_unmet_network_requirement(self) -> str | None:
        if not keeps_held_out_predictions(self.estimator):
            return "an estimator that keeps held-out predictions, such as the cooperative ensemble"
        return super()._find_unmet_network_requirement()

    def _check_coverage(self, coverage: float) -> str | None:
        """Raise unless 0 < coverage < 1. Return a message if the calibration rows are too few."""
        check_scalar(coverage, "coverage", Real, min_val=0, max_val=1, include_boundaries="neither")
        if not self.__sklearn_is_fitted__() or not hasattr(self, "predict_interval"):
            return None
        calibrators = {name: target.in_domain_calibrator_ for name, target in self._targets.items()}
        name, calibrator = min(calibrators.items(), key=lambda item: item[1].max_coverage)
        if coverage <= calibrator.max_coverage + 1e-12:
            return None
        suffix = f" of {name!r}" if len(calibrators) > 1 else ""
        return (
            f"{len(calibrator.scores_)} held-out rows{suffix} support a coverage of at most "
            f"{calibrator.max_coverage:.3f}, not {coverage:g}."
        )

    def _resolve_coverage(self, coverage: float) -> float | None:
        """Return the coverage for `assess`, which is None if the model gives no intervals."""
        if message := self._check_coverage(coverage):
            warnings.warn(f"The intervals are unlimited: {message}", stacklevel=3)
        return coverage if hasattr(self, "predict_interval") else None
