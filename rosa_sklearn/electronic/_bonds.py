"""Bond descriptors, from the real-space blocks of four matrices between two atoms.

With D the density matrix, and sums over the orbitals μ of one atom and ν of the other:

- the energy is 2 Σ D_μν (H − E_F S)_μν, the crystal orbital Hamilton population up to E_F;
- Mulliken's overlap population is 2 Σ D_μν S_μν;
- Mayer's order is Σ (D S)_μν (D S)_νμ.

A k-mesh cannot distinguish a bond from its images in the supercell that the mesh represents, so
that supercell must be at least twice as long as the bonds.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rosa_sklearn._compile import in_place_kernel, kernel
from rosa_sklearn.electronic._analysis import States
from rosa_sklearn.electronic._driver import OneShotStep
from rosa_sklearn.electronic._pair_orbits import find_pair_orbits, sum_symmetrized_blocks
from rosa_sklearn.electronic.native.numerics._hermitian import diagonalise_hermitian

_EMPTY_ORBITAL_WEIGHT = 0.1  # electrons; keeps W S W well enough conditioned for single precision
_MIN_ELECTRONS = 1e-9  # a state with fewer is left out of the products
_LEVEL_TOLERANCE = 1e-9  # eV


class BondValues(NamedTuple):
    """One entry for each pair of atoms. An atom paired with itself counts twice."""

    energies: np.ndarray  # eV
    populations: np.ndarray  # electrons
    orders: np.ndarray
    norms: np.ndarray  # (pair_count, 3): Frobenius norms of the blocks of D, H − E_F S and S


def compute_bond_values(
    step: OneShotStep, first: np.ndarray, second: np.ndarray, vectors: np.ndarray
) -> BondValues:
    """Analyse a step that kept its states. `vectors` lead from `first` to images of `second`."""
    assert step.populations is not None
    orbital_starts = np.searchsorted(step.populations.atoms, np.arange(len(step.box.numbers) + 1))
    orbits = find_pair_orbits(step, first, second, vectors, orbital_starts)
    angles = (2 * np.pi * step.kpoints @ orbits.pairs[:, 2:5].T).astype(np.float32)
    phases = (np.cos(angles) - 1j * np.sin(angles)) * step.weights[:, None].astype(np.float32)
    blocks = np.zeros((orbits.element_count, 5), np.float32)
    for states in step.states:
        rows, factors = states.map_orbitals(step.populations.images)
        matrices = _build_conjugate_matrices(step, states)
        _add_blocks(matrices, rows, factors, phases[states.k], orbital_starts, orbits.pairs, blocks)
    sums = sum_symmetrized_blocks(blocks, orbits, step.symmetry.orbital_harmonics, orbital_starts)
    return BondValues(2 * sums[:, 0], 2 * sums[:, 1], sums[:, 2], np.sqrt(sums[:, 3:]))


def compute_lowdin_energies(
    step: OneShotStep, first: np.ndarray, second: np.ndarray, vectors: np.ndarray
) -> np.ndarray:
    """Return the energies of `compute_bond_values` between orthonormal orbitals.

    Between overlapping orbitals, every full shell adds a positive term that grows with its binding
    energy, cancels against on-site terms, and can reverse a bond's sign. Here two full shells add
    nothing. The total cannot be positive, since D without its inter-atomic blocks is also a density
    matrix, and D minimises Tr D (H − E_F).

    Löwdin's orthogonalisation is weighted by the free atoms' occupations. Without the weights, it
    would mix diffuse empty orbitals into the full ones, and bind even a noble gas by over 1 eV.
    """
    assert step.populations is not None
    weights = (step.populations.free_occupations + _EMPTY_ORBITAL_WEIGHT).astype(np.float32)
    states = [_orthogonalize_basis(each, weights[each.orbitals]) for each in step.states]
    return compute_bond_values(replace(step, states=states), first, second, vectors).energies


def _orthogonalize_basis(states: States, weights: np.ndarray) -> States:
    """Return the states in the basis φ W (W S W)^(−½), where c = S c = (W S W)^(−½) W S c."""
    duals = weights[:, None] * states.duals
    _, axes = diagonalise_hermitian(np.asfortranarray(duals @ duals.conj().T))
    components = axes.conj().T @ duals
    # The rows' norms are the roots of the eigenvalues, and stay accurate where those are near 0.
    vectors = axes @ (components / np.linalg.norm(components, axis=1, keepdims=True))
    return states.with_solutions(states.levels, vectors, vectors)


def _build_conjugate_matrices(step: OneShotStep, states: States) -> tuple[np.ndarray, ...]:
    """Return the conjugates of D, H − E_F S, S and D S in the basis of one eigenproblem.

    That basis may make them real. H and S are in Fortran order, so their conjugates are in C order.
    """
    vectors, duals = np.ascontiguousarray(states.vectors.T), states.duals.T
    weighted_vectors = _weight_occupied_conjugates(
        vectors.view(np.float32),
        vectors.dtype.kind == "c",
        states.levels,
        step.eigenvalues[states.k],
        step.occupations[states.k],
    ).view(vectors.dtype)
    occupied_count = len(weighted_vectors)
    return (
        weighted_vectors.T.dot(vectors[:occupied_count]),
        np.ascontiguousarray(states.build_hamiltonian(step.fermi_level).T),
        np.ascontiguousarray(states.build_overlap().T),
        weighted_vectors.T.dot(duals[:occupied_count]),
    )


@kernel
def _weight_occupied_conjugates(
    vectors: np.ndarray,
    is_complex: bool,
    levels: np.ndarray,
    eigenvalues: np.ndarray,
    occupations: np.ndarray,
) -> np.ndarray:
    """Return the conjugate of each occupied row of `vectors`, times its electrons.

    A complex number is two entries. `levels` ascend, and are a subset of the `eigenvalues`.
    """
    out, band = np.empty(vectors.shape, np.float32), 0
    for n in range(len(levels)):
        while band + 1 < len(eigenvalues) and eigenvalues[band] < levels[n] - _LEVEL_TOLERANCE:
            band += 1
        electrons = np.float32(2 * occupations[band])
        if electrons < _MIN_ELECTRONS:
            return out[:n]
        imaginary_factor = -electrons if is_complex else electrons
        for i in range(vectors.shape[1]):
            out[n, i] = vectors[n, i] * (imaginary_factor if i & 1 else electrons)
    return out


@in_place_kernel
def _add_blocks(
    matrices: tuple[np.ndarray, ...],
    rows: np.ndarray,
    factors: np.ndarray,
    phases: np.ndarray,
    orbital_starts: np.ndarray,
    pairs: np.ndarray,
    blocks: np.ndarray,
) -> None:
    """Add one eigenproblem's term to each pair's block of the four matrices, and of (D S)ᵀ."""
    density, hamiltonian, overlap, product = matrices
    offset = np.uint64(0)  # an unsigned index needs no test for a negative value
    for pair in range(len(phases)):
        first, second = pairs[pair, 0], pairs[pair, 1]
        start, end = np.uint64(orbital_starts[second]), np.uint64(orbital_starts[second + 1])
        for i in range(orbital_starts[first], orbital_starts[first + 1]):
            for left_term in range(2):
                if factors[i, left_term] == 0:
                    continue
                row, left = np.uint64(rows[i, left_term]), factors[i, left_term] * phases[pair]
                for j in range(start, end):
                    for right_term in range(2):
                        if factors[j, right_term] == 0:
                            continue
                        column, index = np.uint64(rows[j, right_term]), offset + j - start
                        factor = left.conjugate() * factors[j, right_term]
                        blocks[index, 0] += (density[row, column] * factor).real
                        blocks[index, 1] += (hamiltonian[row, column] * factor).real
                        blocks[index, 2] += (overlap[row, column] * factor).real
                        blocks[index, 3] += (product[row, column] * factor).real
                        blocks[index, 4] += (product[column, row].conjugate() * factor).real
            offset += end - start
