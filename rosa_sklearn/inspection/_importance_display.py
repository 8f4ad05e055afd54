"""Grouped importance as bars or a heat map."""

from typing import Any, Self

import pandas as pd

from rosa_sklearn._group_descriptions import format_group_label
from rosa_sklearn.inspection._drawing import (
    PRIMARY_COLOUR,
    create_axes,
    draw_heat_map,
    label_group_axis,
)
from rosa_sklearn.inspection._importance import grouped_importance


class ImportanceDisplay:
    """Importance by descriptor group: bars for one model, a heat map for several targets.

    Parameters
    ----------
    importances : Series or DataFrame
        From `grouped_importance`.
    label : str, default="Importance"
        The axis label or title for the values.

    Attributes
    ----------
    ax_, figure_
        The Matplotlib axes and figure.
    """

    def __init__(self, importances: pd.Series | pd.DataFrame, *, label: str = "Importance") -> None:
        self.importances = importances
        self.label = label

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any = None, y: Any = None, *, ax: Any = None, **options: Any
    ) -> Self:
        """Plot ``grouped_importance(estimator, X, y, **options)`` on `ax`."""
        importances = grouped_importance(estimator, X, y, **options)
        method, scoring = options.get("method"), options.get("scoring")
        score = scoring if isinstance(scoring, str) else "score"
        change = f"Rise in {score[4:]}" if score.startswith("neg_") else f"Fall in {score}"
        label = "Share of total gain" if method == "gain" else f"{change} when shuffled"
        return cls(importances, label=label.replace("_", " ")).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on `ax`, or on a new figure."""
        if isinstance(self.importances, pd.Series):
            self.ax_ = self._draw_bars(self.importances.sort_values(), ax)
        else:
            self.ax_ = self._draw_heat_map(self.importances.rename(format_group_label).T, ax)
        self.figure_ = self.ax_.figure
        return self

    def _draw_bars(self, values: pd.Series, ax: Any) -> Any:
        ax = ax or create_axes(8.5, 1 + 0.32 * len(values))
        ax.barh(range(len(values)), values, color=PRIMARY_COLOUR)
        label_group_axis(ax, values.index)
        ax.axvline(0, color="black", linewidth=0.8)
        ax.set(xlabel=self.label, ylabel="Descriptor group")
        ax.spines[["top", "right"]].set_visible(False)
        return ax

    def _draw_heat_map(self, values: pd.DataFrame, ax: Any) -> Any:
        ax = ax or create_axes(3 + 0.55 * values.shape[1], 3 + 0.45 * len(values))
        # Targets differ in units, so each has its own colour scale.
        normalised = values.clip(lower=0).div(values.max(axis=1).clip(lower=1e-300), axis=0)
        number_format = "z.2f" if 0.1 <= values.abs().max(axis=None) < 100 else "z.2g"
        image = draw_heat_map(
            ax, values, normalised.to_numpy(), number_format, cmap="Blues", vmin=0
        )
        colour_bar = ax.figure.colorbar(image, ax=ax, aspect=10, pad=0.02)
        colour_bar.set_ticks([0, 1], labels=["0", "largest\nin its row"])
        ax.set(title=self.label, xlabel="Descriptor group")
        return ax
