"""Checks of the one-shot step's arguments and size limits, made before it runs."""

from collections.abc import Mapping, Sequence
from functools import cache
from math import hypot, prod
from typing import Any

import numpy as np
from ase.data import chemical_symbols

from rosa_sklearn.electronic._gpaw_engine import check_gpaw_options
from rosa_sklearn.electronic._tables import BASES, get_tabulated_elements, load_element_table
from rosa_sklearn.structures import Geometry

ENGINES = ("native", "gpaw")
MAX_LENGTH = 2000  # Å; memory grows as the square of a box's edge
MAX_KPOINTS = 1_000_000
MAX_ORBITALS = 20_000  # at Γ; on a mesh, as many matrix elements in all


def check_engine(
    engine: str,
    basis: str,
    gpaw_options: Mapping[str, Any] | None,
    neutral_atoms: bool,
    populations: bool,
) -> None:
    if engine not in ENGINES:
        raise ValueError(f"engine must be one of {ENGINES}, not {engine!r}.")
    if engine == "native" and (basis not in BASES or gpaw_options):
        raise ValueError(
            f'engine="native" requires a basis in {BASES} and no gpaw_options; got '
            f'basis={basis!r}, gpaw_options={gpaw_options!r}. Use engine="gpaw".'
        )
    if engine == "gpaw":
        check_gpaw_options(gpaw_options or {}, basis, neutral_atoms, populations)


def check_ordered(geometry: Geometry) -> None:
    if (partial := np.flatnonzero(geometry.occupancies != 1)).size:
        site = partial[0]
        raise ValueError(
            f"The site at {geometry.positions[site].round(3).tolist()} Å has the partial occupancy "
            f"{geometry.occupancies[site]:g} {chemical_symbols[geometry.numbers[site]]}, and the "
            "one-shot step requires an ordered structure. ROSAFeaturizer averages over "
            "ordered cells."
        )


def check_charge(charge: float, electron_count: float, band_count: int) -> None:
    if not 0 < electron_count - charge <= 2 * band_count:
        raise ValueError(
            f"charge={charge:+g} leaves {electron_count - charge:g} valence electrons. The count "
            f"must be positive and at most {2 * band_count}, the capacity of the basis."
        )


def check_elements(geometry: Geometry) -> None:
    if missing := set(geometry.numbers.tolist()) - get_tabulated_elements():
        symbols = ", ".join(chemical_symbols[number] for number in sorted(missing))
        raise ValueError(
            f"There is no PAW data set for {symbols}. ROSAFeaturizer substitutes a similar element."
        )


def check_box(box: Geometry) -> None:
    if (length := max(hypot(*edge) for edge in box.cell.tolist())) > MAX_LENGTH:
        raise ValueError(
            f"The simulation cell is {length:,.0f} Å long, and the limit is {MAX_LENGTH:,} Å."
        )


@cache
def _count_orbitals(number: int, basis: str) -> int:
    return int((2 * load_element_table(number, basis).orbital_l + 1).sum())


def check_mesh(
    geometry: Geometry, kpts: Sequence[int], basis: str, max_orbitals: int = MAX_ORBITALS
) -> None:
    size = np.asarray(kpts)
    if size.shape != (3,) or size.dtype.kind not in "iu" or size.min() < 1:
        raise ValueError(f"kpts must be three positive integers, not {kpts!r}.")
    if (size[~geometry.pbc] > 1).any():
        raise ValueError(
            f"kpts={kpts!r} must be 1 along non-periodic directions; got pbc={geometry.pbc}."
        )
    if (point_count := prod(size.tolist())) > MAX_KPOINTS:
        raise ValueError(
            f"The mesh has {point_count:,} k-points, and the limit is {MAX_KPOINTS:,}."
        )
    orbital_count = sum(_count_orbitals(number, basis) for number in geometry.numbers.tolist())
    if orbital_count > (limit := int(max_orbitals / point_count**0.5)):
        raise ValueError(
            f"The cell has {orbital_count:,} orbitals, and the limit on a mesh of {size.tolist()} "
            f"k-points is {limit:,}."
        )
