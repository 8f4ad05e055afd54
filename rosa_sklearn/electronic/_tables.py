"""The per-element PAW tables that GPAW generated, in Hartree and Bohr."""

from collections.abc import Mapping
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ase.data import atomic_numbers, chemical_symbols

from rosa_sklearn.electronic.native.numerics._special_functions import integrate_volume

TABLES_FILE = Path(__file__).with_name("paw_tables.npz")
TABLES_VERSION = 1
# These elements have only closed shells in the minimal basis, and so no conduction band.
ALKALINE_EARTHS = "Ca", "Sr", "Ba"  # an extended basis adds an empty p and d shell
NOBLE_GASES = "He", "Ne", "Ar", "Kr", "Xe", "Rn"  # an extended basis adds an empty s shell
EXTENDED_ELEMENTS = {
    "minimal": (),
    "extended": ALKALINE_EARTHS,
    "extended_noble": ALKALINE_EARTHS + NOBLE_GASES,
}
BASES = tuple(EXTENDED_ELEMENTS)


class ElementTable(NamedTuple):
    """One element's data. Radial functions are sampled on `RADII`, without their factor rˡ."""

    orbital_l: np.ndarray
    orbitals: np.ndarray
    occupations: np.ndarray  # electrons in each orbital shell of the neutral atom
    orbital_channels: np.ndarray  # the projector that is dual to each occupied orbital
    kinetic_energies: np.ndarray  # ⟨φ|−½∇²|φ′⟩, between the atom's own radial orbitals
    projector_l: np.ndarray
    projectors: np.ndarray
    partial_waves: np.ndarray  # one for each projector
    compensation_shapes: np.ndarray  # ĝₗ for l = 0, 1, 2
    core_density: np.ndarray
    zero_potential: np.ndarray  # v̄
    overlap_correction: np.ndarray  # dO, between radial projectors
    atomic_hamiltonian: np.ndarray  # the part of dH that no neighbour changes
    multipoles: np.ndarray  # Δ for l = 0, 1, 2, without the Gaunt coefficient
    valence: np.ndarray  # the number of valence electrons
    pseudo_charge: np.ndarray  # in the truncated orbitals and the pseudo core
    compensation_charge: np.ndarray  # √4π Q₀, in electrons
    energies: np.ndarray  # the kinetic, Coulomb, zero and exchange-correlation corrections

    @property
    def valence_scale(self) -> float:
        """The factor on the valence density that restores the charge lost by truncation."""
        core = integrate_volume(self.core_density)
        return float((-self.compensation_charge - core) / (self.pseudo_charge - core))


@cache
def _load_archive() -> Mapping[str, np.ndarray]:
    # Read into memory: forked processes would share an open file's position.
    return np.load(BytesIO(TABLES_FILE.read_bytes()))


@cache
def get_tabulated_elements() -> frozenset[int]:
    """Return the atomic numbers that have a PAW data set."""
    return frozenset(atomic_numbers[key.split(".")[0]] for key in _load_archive())


def get_table_prefix(symbol: str, basis: str) -> str:
    return f"{symbol}.extended" if symbol in EXTENDED_ELEMENTS.get(basis, ()) else symbol


@cache
def load_element_table(number: int, basis: str = "minimal") -> ElementTable:
    prefix = get_table_prefix(chemical_symbols[number], basis)
    fields = [_load_archive()[f"{prefix}.{name}"] for name in ElementTable._fields]
    return ElementTable(*(f.astype(float) if f.dtype.kind == "f" else f for f in fields))
