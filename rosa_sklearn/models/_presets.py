"""The recommended models."""

from os import PathLike
from typing import Any

import numpy as np
from joblib import effective_n_jobs

from rosa_sklearn.ensemble import CooperativeEnsembleRegressor
from rosa_sklearn.featurizers import SiteFeaturizer, make_featurizer
from rosa_sklearn.models._classifier import StructureClassifier
from rosa_sklearn.models._regression_target import Bounds
from rosa_sklearn.models._regressor import StructureRegressor
from rosa_sklearn.models._tuned_xgboost import TunedXGBoost

# The space group and the reduced cell are discontinuous in the geometry, as predictions would be.
_IGNORED_GROUPS = {"default": ("SG",), "paper": ()}


def make_regressor(
    preset: str = "default",
    *,
    site_column: str | None = None,
    network: bool | str = "auto",
    extensive: bool | str | dict[Any, bool] = "auto",
    bounds: Bounds | dict[Any, Bounds] | None = None,
    on_error: str = "raise",
    n_jobs: int | None = None,
    memory: str | PathLike | None = None,
    random_state: int | np.random.RandomState | None = None,
    verbose: int = 0,
) -> StructureRegressor:
    """Return the recommended regressor, for structures or a DataFrame with extra numeric columns.

    Parameters
    ----------
    preset : {"default", "paper"}, default="default"
        The default descriptors with the cooperative ensemble, or the published ones with XGBoost.
    site_column : str, optional
        Learn a property of single atoms. This column of X holds the index of each row's atom, and
        the descriptors are `SiteFeaturizer`'s. A structure's sites are held out together.
    network : bool or "auto", default="auto"
        Whether a graph network over the atoms and bonds is blended in. By default it is tried
        from 400 rows on, and kept if it lowers the held-out error.
        False makes `fit` and `predict` faster.
    extensive : bool, "auto" or dict, default="auto"
        Whether the target grows with the number of atoms, as a total energy does. By default
        `fit` determines it by cross-validation.
        With several targets, a dict gives the value for some of them.
    bounds : (low, high) or dict, optional
        Limits that the target cannot exceed, such as ``(0, None)`` for a modulus. With several
        targets, a dict gives the limits of some of them.
    on_error : {"raise", "nan"}, default="raise"
        Stop at a row that cannot be featurized, or skip it in `fit` and predict NaN for it.
    n_jobs : int, optional
        Worker processes for the descriptors and the fits, as in joblib.
    memory : str or path, optional
        A directory that caches descriptors between runs.
    random_state : int, RandomState or None
    verbose : int, default=0
        Show progress.

    Examples
    --------
    >>> from ase.build import bulk
    >>> sizes = np.linspace(3.4, 4.4, 24)
    >>> crystals = [bulk("Cu", a=a) for a in sizes]
    >>> model = make_regressor(random_state=0).fit(crystals, sizes)
    >>> model.predict([bulk("Cu", a=3.9)]).round(1)
    array([3.9])
    >>> model.predict_interval([bulk("Cu", a=3.9)], coverage=0.9).shape
    (1, 2)
    """
    featurizer = _make_preset_featurizer(
        preset, site_column, n_jobs=n_jobs, memory=memory, verbose=verbose
    )
    if preset == "paper":
        estimator, target = TunedXGBoost(n_jobs, random_state), "plain"
    else:
        estimator = CooperativeEnsembleRegressor(
            n_jobs=n_jobs, random_state=random_state, verbose=verbose
        )
        target = "auto"
    return StructureRegressor(
        featurizer,
        estimator,
        target=target,
        extensive=extensive,
        bounds=bounds,
        ignored_groups=_IGNORED_GROUPS[preset],
        on_error=on_error,
        random_state=random_state,
        site_column=site_column,
        network=network,
    )


def make_classifier(
    preset: str = "default",
    *,
    site_column: str | None = None,
    network: bool | str = "auto",
    on_error: str = "raise",
    n_jobs: int | None = None,
    memory: str | PathLike | None = None,
    random_state: int | np.random.RandomState | None = None,
    verbose: int = 0,
) -> StructureClassifier:
    """Return the recommended classifier. The arguments are as for `make_regressor`.

    Examples
    --------
    >>> from ase.build import bulk
    >>> crystals = [bulk(symbol) for symbol in "Al Cu Ag Au Pd Pt C Si Ne Ar Kr Xe".split()]
    >>> model = make_classifier(random_state=0).fit(crystals, ["metal"] * 6 + ["gapped"] * 6)
    >>> model.assess([bulk("Rh")])[["prediction", "familiar", "reason"]]
      prediction  familiar                            reason
    0      metal     False  The training set contains no Rh.
    """
    from xgboost import XGBClassifier

    trees = XGBClassifier(
        n_estimators=800,
        max_depth=8,
        learning_rate=0.04,
        colsample_bytree=0.2,
        subsample=0.8,
        min_child_weight=0.5,
        max_bin=32,
        n_jobs=effective_n_jobs(n_jobs or 1),  # XGBoost reads any negative number as all cores
        random_state=random_state,
    )
    featurizer = _make_preset_featurizer(
        preset, site_column, n_jobs=n_jobs, memory=memory, verbose=verbose
    )
    return StructureClassifier(
        featurizer,
        trees,
        ignored_groups=_IGNORED_GROUPS[preset],
        on_error=on_error,
        site_column=site_column,
        network=network,
        random_state=random_state,
    )


def _make_preset_featurizer(preset: str, site_column: str | None, **settings: Any) -> Any:
    if site_column is None:
        return make_featurizer(preset, **settings)
    if preset != "default":
        raise ValueError(f'site_column needs preset="default"; got preset={preset!r}.')
    return SiteFeaturizer(**settings)
