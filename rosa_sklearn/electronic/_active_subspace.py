"""The states near the Fermi level, which are the only ones that the spin steps mix.

The coupling tapers to 0 at both ends of the energy window, so nothing jumps when a level crosses
one. Eigenproblems of one type are zero-padded and stacked, since on small cells the time is
otherwise spent in Python's loop over them. The products go to BLAS, and kernels do the rest; to
those, a complex number is two consecutive real ones.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from rosa_sklearn._compile import in_place_kernel, kernel
from rosa_sklearn._vector_math import exp
from rosa_sklearn.electronic._analysis import States
from rosa_sklearn.electronic._driver import OneShotStep
from rosa_sklearn.electronic._occupations import SMEARING_WIDTH
from rosa_sklearn.electronic.native.numerics._hermitian import diagonalise_stack

_WINDOW = np.array([-11.0, -9.0, 4.0, 6.0])  # eV from the Fermi level; full coupling in the middle
_PADDING_LEVEL = 1e4  # eV; never occupied
_MAX_EXPONENT = 27.0  # smaller occupations count as 0, since subnormal numbers are slow
_D = 5  # orbitals in a d shell


class Eigenstates(NamedTuple):
    """The solutions in an `ActiveSubspace`, as [spin, problem, ...]."""

    levels: np.ndarray
    rotations: np.ndarray  # a column of coefficients of the subspace's states for each level


class PopulationSums(NamedTuple):
    """Mulliken's analysis, summed over k-points but not yet symmetrized."""

    electrons: np.ndarray  # [spin, atom]
    # [0, spin, shell]: the occupation matrix of a d shell. [1, spin, shell]: the same matrix of its
    # density of states at the Fermi level, in 1/eV.
    matrices: np.ndarray


class ActiveSubspace(NamedTuple):
    """A stack of eigenproblems, restricted to the window. Each field's axis 0 is the problem."""

    k: np.ndarray
    sizes: np.ndarray  # states in the window
    deep_counts: np.ndarray  # states below it
    level_indices: np.ndarray  # of its states among the levels of `step.states`; −1 for padding
    levels: np.ndarray
    tapers: np.ndarray
    atoms: np.ndarray  # [row]
    shells: np.ndarray  # [row]: the index of the magnetic d shell that it begins, or −1
    basis: np.ndarray  # [row, state]: the rows of c, then those of S c
    deep_terms: np.ndarray  # [row, m′]: the deep states' Re c (S c)† between it and its d shell

    def select_kpoints(self, mask: np.ndarray) -> Self:
        return self if mask.all() else type(self)(*(array.compress(mask, axis=0) for array in self))

    def solve_eigenproblem(self, shifts: np.ndarray, blocks: np.ndarray) -> Eigenstates:
        """Diagonalise with V as a shift of each atom and a block for each spin and d shell."""
        count, height = self.atoms.shape
        products = np.empty((2, count, height, self.basis.shape[2]), self.basis.dtype)
        basis, out = self.basis.view(np.float32), products.view(np.float32)
        _apply_potential(basis, self.atoms, self.shells, shifts, blocks, out)
        if products.dtype.kind == "c":
            np.conjugate(products, out=products)
        matrices = products.mT @ self.basis[:, height:]
        _complete_hamiltonians(matrices, self.levels, self.tapers)
        stack = matrices.reshape(2 * count, *matrices.shape[2:])
        levels, rotations = diagonalise_stack(stack, np.concatenate([self.sizes, self.sizes]))
        levels = np.where(self.level_indices < 0, _PADDING_LEVEL, levels.reshape(2, count, -1))
        return Eigenstates(levels, rotations.reshape(matrices.shape))

    def shift_levels(
        self, solution: Eigenstates, shifts: np.ndarray, d_shifts: np.ndarray
    ) -> Eigenstates:
        """Add a further shift of each atom and of each d shell to the levels, to first order."""
        levels, rotations = solution
        rotated, levels = self.basis @ (rotations * self.tapers[:, :, None]), levels.copy()
        _shift_levels(rotated.view(np.float32), self.atoms, self.shells, shifts, d_shifts, levels)
        return Eigenstates(levels, rotations)

    def add_populations(
        self,
        solution: Eigenstates,
        fermi_levels: np.ndarray,
        weights: np.ndarray,
        sums: PopulationSums,
    ) -> np.ndarray:
        """Add to `sums`, and return the weight of the magnetic d shells in each level."""
        rotated = (self.basis @ solution.rotations).view(np.float32)
        rows = self.atoms, self.shells, self.deep_terms
        return _add_populations(rotated, solution.levels, fermi_levels, weights, *rows, *sums)


@in_place_kernel
def _apply_potential(
    basis: np.ndarray,
    atoms: np.ndarray,
    shells: np.ndarray,
    shifts: np.ndarray,
    blocks: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `out[spin, problem]` with V c."""
    for spin in range(2):
        for problem in range(len(basis)):
            vectors, products = basis[problem], out[spin, problem]
            for row in range(len(products)):
                shift = np.float32(shifts[atoms[problem, row]])
                for i in range(products.shape[1]):
                    products[row, i] = shift * vectors[row, i]
            for first in range(len(products)):
                if shells[problem, first] >= 0:
                    for m in range(_D):
                        target = products[first + m]
                        for other in range(_D):
                            factor = np.float32(blocks[spin, shells[problem, first], m, other])
                            source = vectors[first + other]
                            for i in range(len(target)):
                                target[i] += factor * source[i]


@in_place_kernel
def _complete_hamiltonians(matrices: np.ndarray, levels: np.ndarray, tapers: np.ndarray) -> None:
    """Turn each (V c)† S c into the transpose of ε + ½ (V S + S V), in its lower triangle."""
    for spin in range(2):
        for problem in range(len(levels)):
            matrix, taper = matrices[spin, problem], tapers[problem]
            for i in range(len(matrix)):
                for j in range(i + 1):
                    total = matrix[i, j].conjugate() + matrix[j, i]
                    matrix[i, j] = total * (np.float32(0.5) * taper[i] * taper[j])
                matrix[i, i] += levels[problem, i]


@in_place_kernel
def _shift_levels(
    rotated: np.ndarray,
    atoms: np.ndarray,
    shells: np.ndarray,
    shifts: np.ndarray,
    d_shifts: np.ndarray,
    levels: np.ndarray,
) -> None:
    height, stride = atoms.shape[1], rotated.shape[3] // max(levels.shape[2], 1)
    for spin in range(2):
        for problem in range(len(atoms)):
            rows, shell, shell_end = rotated[spin, problem], 0, 0
            totals = rows[0]  # overwrites the first row
            for row in range(height):
                if shells[problem, row] >= 0:
                    shell, shell_end = shells[problem, row], row + _D
                shift = np.float32(
                    shifts[atoms[problem, row]] + d_shifts[shell] * (row < shell_end)
                )
                vector, dual, kept = rows[row], rows[height + row], np.float32(row > 0)
                for i in range(len(totals)):
                    totals[i] = kept * totals[i] + shift * vector[i] * dual[i]
            for i in range(len(totals)):
                levels[spin, problem, i // stride] += totals[i]


@kernel
def _add_populations(
    rotated: np.ndarray,
    levels: np.ndarray,
    fermi_levels: np.ndarray,
    weights: np.ndarray,
    atoms: np.ndarray,
    shells: np.ndarray,
    deep_terms: np.ndarray,
    electrons: np.ndarray,
    matrices: np.ndarray,
) -> np.ndarray:
    height, width, level_count = atoms.shape[1], rotated.shape[3], levels.shape[2]
    stride, d_weights = width // max(level_count, 1), np.zeros(levels.shape)
    work = np.empty((4, width), np.float32)
    occupations, derivatives, weighted, d_terms = work[0], work[1], work[2], work[3]
    for spin in range(2):
        for problem in range(len(weights)):
            rows, weight = rotated[spin, problem], weights[problem]
            for n in range(level_count):
                x = (levels[spin, problem, n] - fermi_levels[spin]) / SMEARING_WIDTH
                f = (x < _MAX_EXPONENT) / (1 + exp(min(x, _MAX_EXPONENT)))
                for i in range(stride * n, stride * (n + 1)):
                    occupations[i], d_terms[i] = f, 0
                    derivatives[i] = f * (1 - f) / SMEARING_WIDTH
            shell, first = 0, -_D
            for row in range(height):
                if shells[problem, row] >= 0:
                    shell, first = shells[problem, row], row
                vector, dual, total = rows[row], rows[height + row], np.float32(0)
                for i in range(width):
                    weighted[i] = vector[i] * occupations[i]
                    total += weighted[i] * dual[i]
                m = row - first if row < first + _D else 0
                electrons[spin, atoms[problem, row]] += weight * (
                    total + deep_terms[problem, row, m]
                )
                if row >= first + _D:
                    continue
                for i in range(width):
                    d_terms[i] += vector[i] * dual[i]
                for other in range(_D):
                    dual = rows[height + first + other]
                    total, density = np.float32(0), np.float32(0)
                    for i in range(width):
                        total += weighted[i] * dual[i]
                        density += vector[i] * derivatives[i] * dual[i]
                    total += deep_terms[problem, row, other]
                    matrices[0, spin, shell, m, other] += weight * total
                    matrices[1, spin, shell, m, other] += weight * density
            for i in range(width):
                d_weights[spin, problem, i // stride] += d_terms[i]
    return d_weights


def build_active_subspaces(step: OneShotStep, shell_indices: np.ndarray) -> list[ActiveSubspace]:
    """Stack the eigenproblems of a step by their data type and by whether they have a parity.

    `shell_indices` holds the index of the magnetic d shell that each orbital begins, or −1.
    """
    assert step.populations is not None
    groups, offset = defaultdict(list), 0
    for states in step.states:
        size = len(states.levels)
        groups[states.vectors.dtype, size == step.eigenvalues.shape[1]].append((states, offset))
        offset += size
    window, atoms = step.fermi_level + _WINDOW, step.populations.atoms
    return [_stack_problems(group, window, atoms, shell_indices) for group in groups.values()]


def _stack_problems(
    problems: Sequence[tuple[States, int]],
    window: np.ndarray,
    orbital_atoms: np.ndarray,
    shell_indices: np.ndarray,
) -> ActiveSubspace:
    limits = window[:: len(window) - 1]
    bounds = np.array([states.levels.searchsorted(limits) for states, _ in problems])
    deep_counts, sizes = bounds[:, 0].copy(), bounds[:, 1] - bounds[:, 0]
    count, width = len(problems), max(sizes.tolist())
    height = max(len(states.orbitals) for states, _ in problems)
    basis = np.zeros((count, 2 * height, width), problems[0][0].vectors.dtype)
    levels, level_indices = np.full((count, width), _PADDING_LEVEL), np.full((count, width), -1)
    atoms, shells = np.zeros((count, height), int), np.full((count, height), -1)
    deep_terms = np.zeros((count, height, _D), np.float32)
    outputs = basis.view(np.float32), levels, level_indices, atoms, shells, deep_terms
    for i, ((states, offset), (first, last)) in enumerate(
        zip(problems, bounds.tolist(), strict=True)
    ):
        _copy_problem(
            *states.view_as_real_rows(), states.levels, states.orbitals, orbital_atoms,
            shell_indices, first, last, offset, i, *outputs,
        )  # fmt: skip
    tapers = np.interp(levels, window, [0, 1, 1, 0]).astype(np.float32)
    k = np.array([states.k for states, _ in problems])
    return ActiveSubspace(
        k, sizes, deep_counts, level_indices, levels, tapers, atoms, shells, basis, deep_terms
    )


@in_place_kernel
def _copy_problem(
    vectors: np.ndarray,
    duals: np.ndarray,
    all_levels: np.ndarray,
    orbitals: np.ndarray,
    orbital_atoms: np.ndarray,
    shell_indices: np.ndarray,
    first: int,
    last: int,
    level_offset: int,
    problem: int,
    basis: np.ndarray,
    levels: np.ndarray,
    level_indices: np.ndarray,
    atoms: np.ndarray,
    shells: np.ndarray,
    deep_terms: np.ndarray,
) -> None:
    """Fill in one `problem` of the last six arrays, from the states `first` to `last`."""
    stride, height, shell_start = vectors.shape[1] // len(orbitals), atoms.shape[1], -_D
    for n in range(first, last):
        levels[problem, n - first] = all_levels[n]
        level_indices[problem, n - first] = level_offset + n
    for row in range(len(orbitals)):
        atoms[problem, row] = orbital_atoms[orbitals[row]]
        shells[problem, row] = shell_indices[orbitals[row]]
        shell_start = row if shells[problem, row] >= 0 else shell_start
        start, stop = (shell_start, shell_start + _D) if row < shell_start + _D else (row, row + 1)
        vector, dual = basis[problem, row], basis[problem, height + row]
        for part in range(stride):
            column = np.uintp(stride * row + part)
            for n in range(last - first):
                i, source = np.uintp(stride * n + part), np.uintp(first + n)
                vector[i], dual[i] = vectors[source, column], duals[source, column]
            for other in range(start, stop):
                total, other_column = np.float32(0), np.uintp(stride * other + part)
                for n in range(first):
                    total += vectors[n, column] * duals[n, other_column]
                deep_terms[problem, row, other - start] += total
