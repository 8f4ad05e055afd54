"""The eigenstates that an engine returns, and their Mulliken analysis.

The Mulliken weight of orbital ν in a state c is Re c̄_ν (S c)_ν.
"""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple, Self

import numpy as np
from ase.units import Hartree

from rosa_sklearn._compile import kernel
from rosa_sklearn.electronic.native.numerics._hermitian import diagonalise_hermitian

_NO_COEFFICIENTS = np.empty((0, 0), np.complex64)


class Orbitals(NamedTuple):
    """The basis, with one entry for each orbital."""

    atoms: np.ndarray
    angular_momenta: np.ndarray
    free_occupations: np.ndarray  # electrons in the free atom
    images: np.ndarray  # the orbital's image under inversion; itself, if inversion is not used
    classes: np.ndarray  # the first of the orbitals that symmetry averages it with

    @classmethod
    def from_atoms(cls, shell_l: list[np.ndarray], free_occupations: list[np.ndarray]) -> Orbitals:
        """Concatenate each atom's shells and orbital occupations."""
        shells = np.concatenate(shell_l)
        atoms = np.arange(len(shell_l)).repeat([len(atom) for atom in free_occupations])
        l, indices = shells.repeat(2 * shells + 1), np.arange(len(atoms), dtype=np.uint32)
        return cls(atoms, l, np.concatenate(free_occupations), indices, indices)

    def average_classes(self, values: np.ndarray) -> np.ndarray:
        """Replace each orbital's value by the mean of its class."""
        sums, sizes = np.bincount(self.classes, values), np.bincount(self.classes)
        return sums.take(self.classes) / sizes.take(self.classes)

    @property
    def shell_indices(self) -> np.ndarray:
        """The index of each orbital's shell, of which it is the fraction 1 / (2l + 1)."""
        return (np.cumsum(1 / (2 * self.angular_momenta + 1)) - 1e-3).astype(int)

    @property
    def harmonics(self) -> np.ndarray:
        """The index l² + l + m of each orbital's real harmonic."""
        shells = self.shell_indices
        return self.angular_momenta**2 + np.arange(len(shells)) - np.searchsorted(shells, shells)


class BlochMatrices(NamedTuple):
    transposes: np.ndarray  # of H in Hartree, and of S
    energy_zero: float  # eV; added to the eigenvalues of H


class States(NamedTuple):
    """The solutions of one eigenproblem: all those at a k-point, or those of one parity.

    With inversion symmetry, each basis function combines an orbital with its image.
    """

    k: int  # the index of the k-point
    orbitals: np.ndarray  # the first orbital of each basis function
    levels: np.ndarray  # eV
    vectors: np.ndarray  # c, with a column for each level
    duals: np.ndarray  # S c
    coefficients: np.ndarray | None = None  # of the orbital and its image; None without inversion
    matrices: BlochMatrices | None = None  # without them, H and S are rebuilt from the solutions

    def build_hamiltonian(self, energy_zero: float = 0.0) -> np.ndarray:
        """Return H − `energy_zero` S = S c (ε − `energy_zero`) c† S, in eV."""
        if self.matrices:
            transposes, zero = self.matrices
            result = _shift_hamiltonian(transposes.view(np.float32), zero - energy_zero)
            return result.view(transposes.dtype).T
        levels = cast_to_single_precision(self.levels - energy_zero)
        return self.duals * levels @ self.duals.conj().T

    def build_overlap(self) -> np.ndarray:
        """Return S = S c c† S, which must not be modified."""
        return self.matrices.transposes[1].T if self.matrices else self.duals @ self.duals.conj().T

    def with_solutions(self, levels: np.ndarray, vectors: np.ndarray, duals: np.ndarray) -> Self:
        """Return the states of other matrices in the same basis."""
        return self._replace(levels=levels, vectors=vectors, duals=duals, matrices=None)

    def view_as_real_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """Return c and S c with a row for each state, and two entries for a complex number."""
        vectors, duals = np.ascontiguousarray(self.vectors.T), np.ascontiguousarray(self.duals.T)
        return vectors.view(np.float32), duals.view(np.float32)

    def map_orbitals(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the two basis functions that contain each orbital, and its two coefficients."""
        coefficients = _NO_COEFFICIENTS if self.coefficients is None else self.coefficients
        return _map_orbitals(self.orbitals, images, np.asarray(coefficients, np.complex64))


@kernel
def _shift_hamiltonian(transposes: np.ndarray, shift: float) -> np.ndarray:
    """Return H + `shift` S in eV."""
    out = np.empty(transposes.shape[1:], np.float32)
    for i in range(len(out)):
        h, s = transposes[0, i], transposes[1, i]
        for j in range(len(h)):
            out[i, j] = np.float32(Hartree) * h[j] + np.float32(shift) * s[j]
    return out


@kernel
def _map_orbitals(
    orbitals: np.ndarray, images: np.ndarray, coefficients: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    rows, factors = np.zeros((len(images), 2), np.intp), np.zeros((len(images), 2), np.complex64)
    for row in range(len(orbitals)):
        orbital = orbitals[row]
        rows[orbital, 0], factors[orbital, 0] = row, 1
        if len(coefficients):
            factors[orbital, 0] = coefficients[0, row]
            rows[images[orbital], 1], factors[images[orbital], 1] = row, coefficients[1, row]
    return rows, factors


def convert_to_orbital_basis(solutions: Iterable[States], images: np.ndarray) -> list[States]:
    """Return one `States` for each k-point, with a row for each orbital and ascending levels."""
    converted = []
    for k, group in groupby(solutions, lambda states: states.k):
        blocks, levels = [], []
        for states in group:
            rows, factors = states.map_orbitals(images)
            stacked = np.array([states.vectors, states.duals])
            factors = factors if factors.imag.any() else factors.real
            blocks.append(sum(factors[:, [side]] * stacked[:, rows[:, side]] for side in (0, 1)))
            levels.append(states.levels)
        unsorted = np.concatenate(levels)
        order = unsorted.argsort(kind="stable")
        vectors, duals = np.dstack(blocks)[..., order]
        converted.append(
            States(k, np.arange(len(images), dtype=np.uint32), unsorted[order], vectors, duals)
        )
    return converted


class Populations(NamedTuple):
    """The Mulliken weights and on-site energies, followed by the fields of `Orbitals`."""

    mulliken_weights: np.ndarray  # (k-points, bands, orbitals); sums to one over the orbitals
    site_energies: np.ndarray  # ⟨φ|H|φ⟩ in eV, averaged over the orbital's shell
    atoms: np.ndarray
    angular_momenta: np.ndarray
    free_occupations: np.ndarray
    images: np.ndarray
    classes: np.ndarray

    @property
    def orbitals(self) -> Orbitals:
        return Orbitals(*self[2:])

    def count_electrons(self, weights: np.ndarray, occupations: np.ndarray) -> np.ndarray:
        """Return each orbital's electrons, given k-point `weights` and level `occupations`."""
        electrons = cast_to_single_precision(2 * weights[:, None] * occupations).ravel()
        return (electrons @ self.mulliken_weights.reshape(len(electrons), -1)).astype(float)


def cast_to_single_precision(weights: np.ndarray) -> np.ndarray:
    """Cast to float32 and flush tiny values, since subnormal numbers make products very slow."""
    return (weights * (abs(weights) > 1e-12)).astype(np.float32)


class Spectrum(NamedTuple):
    """An engine's result, before the levels are occupied."""

    eigenvalues: np.ndarray  # (k-points, bands), eV
    electrons: float
    energies: dict[str, float]  # "coulomb", "zero", "xc" and "kinetic_correction", eV
    populations: Populations | None = None
    states: Sequence[States] = ()
    charge_potential: np.ndarray | float = 0.0  # on each atom, eV


def analyse_eigenstates(
    solutions: Iterable[States],
    weights: np.ndarray,
    orbitals: Orbitals,
    band_count: int,
    keep_states: bool,
) -> tuple[np.ndarray, Populations, list[States]]:
    """Return the eigenvalues, the Mulliken analysis and, if `keep_states`, the states.

    `solutions` are ordered by k-point, and are consumed one k-point at a time.
    """
    eigenvalues, kept_states = np.empty((len(weights), band_count)), []
    mulliken = np.empty((len(weights), band_count, len(orbitals.atoms)), np.float32)
    diagonals = np.zeros((2, len(orbitals.atoms)))  # of H and S in the home cell
    fractions = (1 / np.bincount(orbitals.classes).take(orbitals.classes)).astype(np.float32)
    in_order = np.arange(band_count)
    for k, group in groupby(solutions, lambda states: states.k):
        sectors, ranks = list(group), in_order
        if len(sectors) > 1:
            unsorted = np.concatenate([states.levels for states in sectors])
            ranks = unsorted.argsort(kind="stable").argsort()
        for states in sectors:
            vectors, duals = states.view_as_real_rows()
            _analyse_states(
                vectors, duals, states.levels, states.orbitals, ranks, orbitals.classes, fractions,
                weights[k], eigenvalues[k], mulliken[k], diagonals,
            )  # fmt: skip
            ranks = ranks[len(states.levels) :]
        if keep_states:
            kept_states += sectors
    shells = orbitals.shell_indices
    hamiltonian, overlap = (np.bincount(shells, orbitals.average_classes(x)) for x in diagonals)
    site_energies = (hamiltonian / overlap).take(shells)
    return eigenvalues, Populations(mulliken, site_energies, *orbitals), kept_states


@kernel
def _analyse_states(
    vectors: np.ndarray,
    duals: np.ndarray,
    levels: np.ndarray,
    orbitals: np.ndarray,
    ranks: np.ndarray,
    classes: np.ndarray,
    fractions: np.ndarray,
    weight: float,
    eigenvalues: np.ndarray,
    mulliken_weights: np.ndarray,
    diagonals: np.ndarray,
) -> None:
    """Fill in the last three arrays. Each row of `vectors` is a state, as real numbers."""
    width = vectors.shape[1]
    entries_per_orbital = width // len(orbitals)
    entry_classes, terms = np.empty(width, np.uint32), np.zeros((2, width), np.float32)
    for i in range(width):
        entry_classes[i] = classes[orbitals[i // entries_per_orbital]]
    sums = np.empty(len(classes), np.float32)
    for n in range(len(levels)):
        eigenvalues[ranks[n]] = levels[n]
        level, row = np.float32(levels[n]), mulliken_weights[ranks[n]]
        for i in range(len(sums)):
            sums[i] = 0
        for i in range(width):
            sums[entry_classes[i]] += vectors[n, i] * duals[n, i]
        for i in range(len(sums)):
            row[i] = sums[classes[i]] * fractions[i]
        # H = S c ε c† S and S = S c c† S, so the duals give both diagonals.
        for i in range(width):
            terms[0, i] += duals[n, i] ** 2 * level
            terms[1, i] += duals[n, i] ** 2
    for i in range(width):
        diagonals[0, entry_classes[i]] += weight * terms[0, i]
        diagonals[1, entry_classes[i]] += weight * terms[1, i]


def solve_perturbed(levels: np.ndarray, half: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Diagonalise H + ½ (V S + S V) in the eigenbasis of H. `half` is ½ (S c)† V c."""
    matrix = half.conj() + half.T
    matrix.flat[:: len(matrix) + 1] += levels
    return diagonalise_hermitian(matrix.T)
