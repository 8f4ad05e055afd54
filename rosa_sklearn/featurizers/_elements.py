"""The frozen table of element properties, and the pair utilities that BACD and G share.

tools/make_element_table.py writes the table and credits its sources.
"""

from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rosa_sklearn._compile import in_place_kernel
from rosa_sklearn.structures import Geometry, Neighbours, build_neighbour_lists

# Å. A neighbour on a hard edge belongs to the inner shell, however its distance was rounded.
# A power of two, so that no lattice constant written in decimals lies on the shifted edge.
BOUNDARY_OFFSET = 2.0**-20
# Partly occupied positions nearer than this many single-bond lengths form one split site.
SPLIT_SITE_RATIO = 0.65


@cache
def _load_element_table() -> dict[str, NDArray[np.float64]]:
    _, header, *rows = Path(__file__).with_name("elements.csv").read_text("utf-8").splitlines()
    columns = np.pad(np.loadtxt(rows, delimiter=","), ((1, 0), (0, 0))).T.copy()
    columns.flags.writeable = False
    return dict(zip(header.split(","), columns, strict=True))


def get_element_property(name: str) -> NDArray[np.float64]:
    """Return one property, finite for every element and indexed by atomic number.

    >>> float(get_element_property("electronegativity")[8])
    3.44
    """
    return _load_element_table()[name]


@cache
def get_element_properties(*names: str) -> NDArray[np.float64]:
    """Return several properties as the rows of one array."""
    return np.array([get_element_property(name) for name in names])


@cache
def get_single_bond_lengths() -> NDArray[np.float64]:
    """Return O'Keeffe and Brese's length of a bond of unit valence, in Å, indexed by Z and Z.

    R = r₁ + r₂ − r₁ r₂ (√c₁ − √c₂)² / (c₁ r₁ + c₂ r₂): a polar bond is shorter than r₁ + r₂.
    """
    r, c = (get_element_property(f"valence_{name}")[1:] for name in ("radius", "electronegativity"))
    polarity = np.subtract.outer(np.sqrt(c), np.sqrt(c)) ** 2
    lengths = np.add.outer(r, r) - np.outer(r, r) * polarity / np.add.outer(c * r, c * r)
    return np.pad(lengths, (1, 0), constant_values=1.0)


def find_coexisting_neighbours(geometry: Geometry, cutoff: float, both_ways: bool) -> Neighbours:
    """List the neighbours, except the mutually exclusive entries of a shared or split site."""
    neighbours = build_neighbour_lists(geometry, cutoff + BOUNDARY_OFFSET, both_ways)
    is_partial = geometry.occupancies < 1
    if not np.count_nonzero(is_partial):
        return neighbours
    images, offsets, image_indices, squared_distances = neighbours
    first = np.repeat(np.arange(len(is_partial)), np.diff(offsets))
    second = images.atom_indices[image_indices]
    bond_lengths = get_single_bond_lengths()[geometry.numbers[first], geometry.numbers[second]]
    is_near = np.sqrt(squared_distances) < SPLIT_SITE_RATIO * bond_lengths
    keep = ~(is_partial[first] & is_partial[second] & is_near)
    offsets = np.append(0, keep.cumsum())[offsets]
    return Neighbours(images, offsets, image_indices[keep], squared_distances[keep])


@in_place_kernel
def apply_smoothstep(x: float) -> float:
    """Rise from 0 at x = 0 to 1 at x = 1, with a continuous derivative."""
    x = min(max(x, 0.0), 1.0)
    return x * x * (3 - 2 * x)
