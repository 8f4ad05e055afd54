"""The plain arrays to which every input type is converted."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, Self, cast

import numpy as np
from ase.data import chemical_symbols
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Geometry:
    """A crystal, sheet, wire or molecule, in Å.

    A site shared by several elements has one entry for each, at the same position.

    Attributes
    ----------
    numbers : ndarray of shape (n,)
        The atomic numbers.
    positions : ndarray of shape (n, 3)
        Cartesian coordinates, which need not lie inside the cell.
    cell : ndarray of shape (3, 3)
        The rows are the lattice vectors. In the geometry passed to a featurizer, the row of a
        non-periodic direction is a unit vector orthogonal to the others.
    pbc : ndarray of shape (3,)
        Whether the structure is periodic along each row of `cell`.
    occupancies : ndarray of shape (n,)
        1 for a fully occupied site.
    charge : float
        The net charge of the cell or molecule, in units of e.
    spin_down : ndarray of shape (n,), or None
        Which atoms were given a magnetic moment that points down, if any were. The rows of a
        user's featurizer must not depend on it, since it is not part of their cache key.
    spin_multiplicity : int or None
        A molecule's stated multiplicity, if above the lowest for its electron count. Like
        `spin_down`, it is not part of a user's featurizer's cache key.
    """

    numbers: NDArray[np.int64]
    positions: NDArray[np.float64]
    cell: NDArray[np.float64]
    pbc: NDArray[np.bool_]
    occupancies: NDArray[np.float64]
    charge: float = 0.0
    spin_down: NDArray[np.bool_] | None = None
    spin_multiplicity: int | None = None

    @property
    def formula(self) -> str:
        """The contents of the cell, such as ``Fe0.5Ni0.5O``; X is an unknown element."""
        amounts: dict[str, float] = defaultdict(float)
        for number, occupancy in zip(self.numbers, self.occupancies, strict=True):
            symbol = chemical_symbols[number] if 0 < number < len(chemical_symbols) else "X"
            amounts[symbol] += occupancy
        return "".join(
            symbol if amount == 1 else f"{symbol}{amount:.6g}"
            for symbol, amount in sorted(amounts.items())
        )

    def with_only(self, mask: NDArray[np.bool_]) -> Geometry:
        """Return the atoms selected by `mask`, in the same cell."""
        return Geometry(
            self.numbers[mask],
            self.positions[mask],
            self.cell,
            self.pbc,
            self.occupancies[mask],
            self.charge,
            None if self.spin_down is None else self.spin_down[mask],
            self.spin_multiplicity,
        )

    def fields(self) -> tuple:
        """Return the constructor's arguments."""
        return (
            self.numbers,
            self.positions,
            self.cell,
            self.pbc,
            self.occupancies,
            self.charge,
            self.spin_down,
            self.spin_multiplicity,
        )

    def to_bytes(self) -> bytes:
        """Serialize every field except the two spin fields, losslessly and portably."""
        arrays = self.numbers, self.positions, self.cell, self.pbc, self.occupancies, self.charge
        values = np.concatenate(arrays, axis=None, dtype=np.float64)
        return values.astype("<f8", copy=False).tobytes()


@dataclass(frozen=True, eq=False)
class SharedGeometry(Geometry):
    """A read-only geometry that caches results derived from it, for use by several featurizers."""

    cached_results: dict[tuple, Any] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def from_geometry(cls, geometry: Geometry) -> Self:
        return cls(*geometry.fields())


def cache_on_geometry[Function: Callable](function: Function) -> Function:
    """Cache the function's result on its first argument, if that is a `SharedGeometry`."""

    @wraps(function)
    def get_or_compute(geometry: Geometry, *arguments: Any) -> Any:
        if not isinstance(geometry, SharedGeometry):
            return function(geometry, *arguments)
        key = (function.__name__, *arguments)
        if key not in geometry.cached_results:
            geometry.cached_results[key] = function(geometry, *arguments)
        return geometry.cached_results[key]

    return cast(Function, get_or_compute)
