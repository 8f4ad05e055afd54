"""Shapley values of the descriptor groups for one prediction, and their display."""

from collections.abc import Callable
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from rosa_sklearn._nesting import iter_wrapped_estimators
from rosa_sklearn.inspection._drawing import (
    PRIMARY_COLOUR,
    create_axes,
    escape_labels,
    label_group_axis,
)
from rosa_sklearn.inspection._split import split_model
from rosa_sklearn.io import is_structure_object, list_rows
from rosa_sklearn.models import convert_to_pandas

_PERMUTATION_COUNT = 64  # of the groups
_MAX_BACKGROUND_ROWS = 32
_STRUCTURE_GROUP = "atoms"  # what the model reads from the structure beside the descriptors
_NEGATIVE_COLOUR = "#c2571a"


def explain(estimator: Any, X: Any, *, background: Any = None) -> pd.Series:
    """Return how much each group of descriptors adds to one structure's prediction.

    The groups of typical training rows are swapped for the structure's own, one at a time and in
    many orders, and each group is credited with the mean change that it makes: its Shapley value.

    Parameters
    ----------
    estimator : fitted model
        As for `grouped_importance`. Of a model of several targets, give ``target_models_[name]``.
    X : structure, (structure, index) for a model of sites, or an X of one row
    background : optional
        Rows to compare with, in the form of `X`. `make_regressor` and `make_classifier` keep
        their own.

    Returns
    -------
    Series
        Indexed by group, in the target's unit; for a classifier, in the probability of the
        predicted class. They add up to ``attrs["prediction"]`` less ``attrs["typical"]``.
        The last entry, "atoms", is there if the model also reads the atoms themselves: through the
        graph network, a baseline on the composition, or the size of the cell.

    Examples
    --------
    >>> from sklearn.linear_model import LinearRegression
    >>> X = pd.DataFrame([[0, 0], [1, 0], [0, 1]], columns=["gap.direct", "e.free"])
    >>> model = LinearRegression().fit(X, 6 * X["gap.direct"] + 3 * X["e.free"])
    >>> explain(model, X[1:2], background=X).round(6).to_dict()
    {'gap': 4.0, 'e': -1.0}
    """
    check_is_fitted(estimator)
    if hasattr(estimator, "target_models_"):
        raise ValueError("estimator has several targets. Pass estimator.target_models_[name].")
    table, groups, predictor = split_model(estimator, _repeat_row(X, _PERMUTATION_COUNT))
    background_rows = _get_background_rows(estimator, background)

    output_name = "prediction"
    if is_classifier := hasattr(predictor, "predict_proba"):
        class_index = predictor.predict_proba(table)[0].argmax()
        output_name = f"probability of {predictor.classes_[class_index]}"

    def predict_output(values: np.ndarray) -> np.ndarray:
        rows = pd.DataFrame(values, table.index, table.columns)
        if is_classifier:
            return predictor.predict_proba(rows)[:, class_index]
        return predictor.predict(rows)

    contributions, baseline, prediction = _estimate_shapley_values(
        predict_output, table.to_numpy(float), background_rows, groups
    )
    if background is None and (typical := getattr(estimator, "typical_output_", None)) is not None:
        if is_classifier:
            typical = typical[class_index]
        if not np.isclose(baseline, typical, rtol=1e-6, atol=0):
            contributions[_STRUCTURE_GROUP], baseline = baseline - typical, typical
    contributions.name = output_name
    contributions.attrs = {"typical": baseline, "prediction": prediction}
    return contributions


def _repeat_row(X: Any, count: int) -> Any:
    """Return `count` copies of one structure, one site, or the only row of a container."""
    is_single = is_structure_object(X) or isinstance(X, str | dict) or not hasattr(X, "__len__")
    is_site = isinstance(X, tuple) and len(X) == 2 and isinstance(X[1], Integral)
    X = [X] if is_single or is_site else convert_to_pandas(X)
    if len(X) != 1:
        raise ValueError(f"One prediction is explained at a time, but X has {len(X)} rows.")
    return X.iloc[[0] * count] if hasattr(X, "iloc") else list_rows(X) * count


def _estimate_shapley_values(
    predict: Callable[[np.ndarray], np.ndarray],
    rows: np.ndarray,
    background_rows: np.ndarray,
    groups: list[str],
) -> tuple[pd.Series, float, float]:
    """Return each group's Shapley value, the mean background output and the row's output.

    `rows` holds one copy of the explained row for each sampled permutation of the groups.
    """
    names, group_indices = np.unique(groups, return_inverse=True)
    rng, pair_count = np.random.default_rng(0), len(rows) // 2
    forward_ranks = rng.permuted(np.tile(np.arange(len(names)), (pair_count, 1)), axis=1)
    ranks = np.vstack([forward_ranks, len(names) - 1 - forward_ranks])  # antithetic sampling
    background_indices = np.tile(np.arange(pair_count) % len(background_rows), 2)
    baseline_rows = background_rows[background_indices]
    # Each background row gets the same total weight, however often it is drawn.
    weights = 1 / np.bincount(background_indices)[background_indices]
    outputs = [
        predict(np.where(ranks[:, group_indices] < step, rows, baseline_rows))
        for step in range(len(names) + 1)
    ]
    marginal_changes = np.take_along_axis(np.diff(outputs, axis=0).T, ranks, axis=1)
    values = pd.Series(np.average(marginal_changes, axis=0, weights=weights), names)
    values = values[list(dict.fromkeys(groups))].rename_axis("group")
    return values, np.average(outputs[0], weights=weights), outputs[-1][0]


def _get_background_rows(estimator: Any, background: Any) -> np.ndarray:
    if background is not None:
        table = split_model(estimator, background).table.dropna().to_numpy(float)
        return np.random.default_rng(0).permutation(table)[:_MAX_BACKGROUND_ROWS]
    for wrapper in iter_wrapped_estimators(estimator):
        if hasattr(wrapper, "background_"):
            return wrapper.background_
    raise ValueError(
        f"estimator ({type(estimator).__name__}) stores no training rows. Pass background=X_train."
    )


class ExplanationDisplay:
    """One prediction as steps from the typical one, a step for each group of descriptors.

    Parameters
    ----------
    contributions : Series
        From `explain`.

    Attributes
    ----------
    ax_, figure_
        The Matplotlib axes and figure.
    """

    def __init__(self, contributions: pd.Series) -> None:
        self.contributions = contributions

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, *, background: Any = None, ax: Any = None
    ) -> Self:
        """Plot ``explain(estimator, X, background=background)`` on `ax`."""
        return cls(explain(estimator, X, background=background)).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on `ax`, or on a new figure."""
        steps = self.contributions.sort_values(key=abs)
        typical, prediction = (self.contributions.attrs[key] for key in ("typical", "prediction"))
        ax = ax or create_axes(9, 1.4 + 0.32 * len(steps))
        bars = ax.barh(
            range(len(steps)),
            steps,
            left=typical + steps.cumsum() - steps,
            color=np.where(steps > 0, PRIMARY_COLOUR, _NEGATIVE_COLOUR),
        )
        label_group_axis(ax, steps.index)
        ax.bar_label(bars, [f"{step:+.3g}" for step in steps], padding=3, fontsize="small")
        ax.axvline(typical, color="grey", linestyle=":", label=f"typical: {typical:.3g}")
        ax.axvline(prediction, color="black", linewidth=0.8, label=f"this one: {prediction:.3g}")
        ax.use_sticky_edges = False
        ax.margins(x=0.18)
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
        ax.set(
            xlabel=escape_labels([self.contributions.name])[0].capitalize(),
            ylabel="Descriptor group",
        )
        ax.spines[["top", "right"]].set_visible(False)
        self.ax_, self.figure_ = ax, ax.figure
        return self
