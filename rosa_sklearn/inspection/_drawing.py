"""Matplotlib helpers for the displays."""

from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd

from rosa_sklearn._group_descriptions import describe_group, format_group_label

PRIMARY_COLOUR, MUTED_COLOUR = "#1f6fb2", "#9aa3ab"
_MAX_HORIZONTAL_LABEL_LENGTH = 5
_MAX_DESCRIPTION_LINE_LENGTH = 38


def create_axes(width: float, height: float, **options: Any) -> Any:
    import matplotlib.pyplot as plt

    return plt.subplots(figsize=(width, height), layout="constrained", **options)[1]


def escape_labels(names: Any) -> list[str]:
    """Return `names` as tick labels, escaping the dollar signs that would start mathtext."""
    return [str(name).replace("$", r"\$") for name in names]


def label_group_axis(ax: Any, codes: Any) -> None:
    """Name the group of each horizontal bar on the left, and describe it on the right."""
    positions = range(len(codes))
    ax.set_yticks(positions, escape_labels(map(format_group_label, codes)))
    descriptions = [
        fill(describe_group(code).description, _MAX_DESCRIPTION_LINE_LENGTH) for code in codes
    ]
    description_axis = ax.secondary_yaxis("right")
    description_axis.set_yticks(positions, descriptions, fontsize="x-small", color="dimgrey")
    description_axis.tick_params(length=0)
    description_axis.spines[:].set_visible(False)


def draw_heat_map(
    ax: Any, values: pd.DataFrame, normalised: np.ndarray, number_format: str, **style: Any
) -> Any:
    """Colour the cells by `normalised`, between −1 and 1, and annotate them with `values`."""
    image = ax.imshow(normalised, aspect="auto", vmax=1, **style)
    ax.set_yticks(range(values.shape[0]), escape_labels(values.index))
    labels = escape_labels(values.columns)
    if max(map(len, labels)) > _MAX_HORIZONTAL_LABEL_LENGTH:
        ax.set_xticks(range(len(labels)), labels, rotation=55, ha="right", rotation_mode="anchor")
    else:
        ax.set_xticks(range(len(labels)), labels)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    if number_format:
        for (row, column), value in np.ndenumerate(values.to_numpy()):
            text = "–" if np.isnan(value) else format(value, number_format)
            colour = "white" if abs(normalised[row, column]) > 0.6 else "black"
            ax.text(column, row, text, ha="center", va="center", color=colour, fontsize="small")
    return image
