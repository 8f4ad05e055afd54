"""The chemical weights that turn G1 into G2."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rosa_sklearn.featurizers._elements import get_element_property


class Weighting(NamedTuple):
    unit: str
    meaning: str
    build_table: Callable[[], NDArray[np.float64]]  # indexed by both atomic numbers


def _compute_differences(name: str) -> NDArray[np.float64]:
    return np.abs(np.subtract.outer(get_element_property(name), get_element_property(name)))


def _compute_products(values: NDArray) -> NDArray[np.float64]:
    return np.outer(values, values)


def _compute_anion_character() -> NDArray[np.float64]:
    """Return a weight near 1 for O and F, 0.4 for C and S, and near 0 for metals."""
    return 1 / (1 + np.exp((2.7 - get_element_property("electronegativity")) / 0.25))


WEIGHTINGS = {
    "polar": Weighting(
        "",
        "times the electronegativity difference",
        lambda: _compute_differences("electronegativity"),
    ),
    "like": Weighting(
        "", "of the atom's own element", lambda: (_compute_differences("number") == 0).astype(float)
    ),
    "anions": Weighting(
        "", "both electronegative", lambda: _compute_products(_compute_anion_character())
    ),
    "cations": Weighting(
        "", "both electropositive", lambda: _compute_products(1 - _compute_anion_character())
    ),
    "open_d": Weighting(
        "",
        "both with an open d shell",
        lambda: _compute_products((get_element_property("d_holes") > 0).astype(float)),
    ),
    "heavy": Weighting(
        "",
        "times the geometric mean of the atomic numbers",
        lambda: _compute_products(get_element_property("number") ** 0.5),
    ),
    "polarisable": Weighting(
        "Å³",
        "times the geometric mean of the polarisabilities",
        lambda: _compute_products(get_element_property("polarisability") ** 0.5),
    ),
}


@lru_cache(maxsize=16)
def get_pair_weights(weightings: tuple[str | float, ...]) -> NDArray[np.float64]:
    """Return a row for each pair of elements: 1, then a weight for each name or γ."""
    number_differences = _compute_differences("number")
    tables = [np.ones_like(number_differences)]
    for weighting in weightings:
        if isinstance(weighting, str):
            tables.append(WEIGHTINGS[weighting].build_table())
        else:
            tables.append(np.exp(-weighting * number_differences))
    return np.stack(tables, axis=-1).reshape(number_differences.size, -1)
