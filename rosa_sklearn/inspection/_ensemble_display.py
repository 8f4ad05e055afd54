"""The display of a cooperative ensemble's member selection and weights."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from rosa_sklearn._nesting import iter_wrapped_estimators
from rosa_sklearn.ensemble import CooperativeEnsembleRegressor
from rosa_sklearn.inspection._drawing import (
    MUTED_COLOUR,
    PRIMARY_COLOUR,
    create_axes,
    draw_heat_map,
    escape_labels,
)

_MAX_ANNOTATED_MEMBERS = 8  # with more, the numbers do not fit in the heat map's cells
_MAX_LINEAR_RANGE = 30  # errors with a larger ratio need a logarithmic axis


class EnsembleDisplay:
    """The candidates' scores in each fold, their correlations and their weights.

    Parameters
    ----------
    results, fold_scores, correlation : DataFrame
        The attributes of these names of a fitted `CooperativeEnsembleRegressor`.
    score_name : str, default="score"
        A name that starts with ``neg_`` is shown as the error that it negates.
    correlate : str, default="residuals"
        The ensemble's `correlate` parameter, for the title.

    Attributes
    ----------
    axes_ : ndarray of three Matplotlib axes
    figure_
    """

    def __init__(
        self,
        results: pd.DataFrame,
        fold_scores: pd.DataFrame,
        correlation: pd.DataFrame,
        *,
        score_name: str = "score",
        correlate: str = "residuals",
    ) -> None:
        self.results = results
        self.fold_scores = fold_scores
        self.correlation = correlation
        self.score_name = score_name
        self.correlate = correlate

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None) -> Self:
        """Plot a fitted `CooperativeEnsembleRegressor`, or a model that ends in one."""
        check_is_fitted(estimator)
        if hasattr(estimator, "target_models_"):
            raise ValueError("estimator has several targets. Pass estimator.target_models_[name].")
        *wrappers, ensemble = iter_wrapped_estimators(estimator)
        if not isinstance(ensemble, CooperativeEnsembleRegressor):
            raise ValueError(
                f"estimator ends in {type(ensemble).__name__}, not in a "
                "CooperativeEnsembleRegressor, so it has no members to show."
            )
        name = ensemble.scoring if isinstance(ensemble.scoring, str) else "score"
        for wrapper in wrappers:
            if getattr(wrapper, "target_", None) == "log":
                name += " of log y"
            if getattr(wrapper, "extensive_", False):
                name += " per atom"
        tables = ensemble.results_, ensemble.fold_scores_, ensemble.correlation_
        return cls(*tables, score_name=name, correlate=ensemble.correlate).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on `ax`, a sequence of three axes, or on a new figure."""
        if ax is None:
            row_count = len(self.results)
            ax = create_axes(
                11 + 0.3 * row_count, 2.6 + 0.24 * row_count, ncols=3, width_ratios=[4, 5, 3.5]
            )
        if np.size(ax) != 3:
            raise ValueError(f"ax must hold three axes, one for each panel. Got {np.size(ax)}.")
        self.axes_ = np.ravel(ax)
        self.figure_ = self.axes_[0].figure
        ranked = self.results.sort_values("score", ascending=False)
        self._draw_scores(self.axes_[0], ranked)
        self._draw_correlation(self.axes_[1], ranked)
        self._draw_weights(self.axes_[2], ranked)
        return self

    def _draw_scores(self, ax: Any, ranked: pd.DataFrame) -> None:
        is_error = self.score_name.startswith("neg_")
        values = self.fold_scores[ranked.index] * (-1 if is_error else 1)
        for row, (name, reason) in enumerate(ranked["reason"].items()):
            folds, colour = values[name].dropna(), MUTED_COLOUR if reason else PRIMARY_COLOUR
            ax.plot(folds, np.full(len(folds), row), "o", color=colour, alpha=0.7, markersize=5)
            ax.plot(folds.mean(), row, "|", color="black", markersize=12)
        minimum, maximum = values.min(axis=None), values.max(axis=None)
        if is_error and maximum > _MAX_LINEAR_RANGE * minimum > 0:
            ax.set_xscale("log")
        elif minimum < -_MAX_LINEAR_RANGE:
            ax.set_xscale("symlog")
        label = self.score_name.removeprefix("neg_").replace("_", " ")
        ax.set(title="Each fold, and the mean", xlabel=label[0].upper() + label[1:])
        _label_rows(ax, ranked.index)

    def _draw_correlation(self, ax: Any, ranked: pd.DataFrame) -> None:
        names = [name for name in ranked.index if name in self.correlation]
        matrix = self.correlation.loc[names, names]
        number_format = "z.2f" if len(names) <= _MAX_ANNOTATED_MEMBERS else ""
        image = draw_heat_map(ax, matrix, matrix.to_numpy(), number_format, cmap="RdBu", vmin=-1)
        ax.figure.colorbar(image, ax=ax, ticks=[-1, 0, 1])
        ax.set_title(f"Correlation of {self.correlate}")

    def _draw_weights(self, ax: Any, ranked: pd.DataFrame) -> None:
        ax.barh(range(len(ranked)), ranked["weight"], color=PRIMARY_COLOUR)
        for row, (weight, reason) in enumerate(ranked[["weight", "reason"]].to_numpy()):
            annotation = reason.partition(":")[0] or f"{weight:.2f}"
            colour = "dimgray" if reason else "black"
            ax.text(
                max(weight, 0), row, f" {annotation}", va="center", color=colour, fontsize="small"
            )
        ax.margins(x=0.2)
        ax.set(title="Kept or dropped", xlabel="Weight")
        _label_rows(ax, ranked.index)


def _label_rows(ax: Any, names: pd.Index) -> None:
    ax.set_yticks(range(len(names)), escape_labels(names))
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.spines[["top", "right"]].set_visible(False)
