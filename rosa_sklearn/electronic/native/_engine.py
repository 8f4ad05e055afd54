"""The native engine: one cell's Hamiltonian, solved at any k-points."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from heapq import merge
from operator import attrgetter

import numpy as np
from ase.units import Hartree

from rosa_sklearn.electronic._analysis import (
    BlochMatrices,
    Orbitals,
    Spectrum,
    States,
    analyse_eigenstates,
)
from rosa_sklearn.electronic._domain import KMesh
from rosa_sklearn.electronic._symmetry import CellSymmetry
from rosa_sklearn.electronic.native._atom import prepare_atom
from rosa_sklearn.electronic.native._hamiltonian import Hamiltonian, build_hamiltonian
from rosa_sklearn.electronic.native.numerics._eigensolver import (
    iter_bloch_problems,
    solve_generalized,
)
from rosa_sklearn.electronic.native.numerics._parity import Parity
from rosa_sklearn.structures import Geometry

_MAX_KEPT_SIZE = 1000  # orbitals; keeping H and S beside the states doubles their memory


class NativeEngine:
    """Assembles H and S in real space once, so that a k-point costs only its eigenproblem."""

    def __init__(
        self, box: Geometry, basis: str, neutral_atoms: bool, symmetry: CellSymmetry | None
    ) -> None:
        self._arguments = box, basis, neutral_atoms, symmetry
        atoms = [prepare_atom(number, neutral_atoms, basis) for number in box.numbers.tolist()]
        orbitals = Orbitals.from_atoms(
            [atom.orbitals.l for atom in atoms], [atom.free_occupations for atom in atoms]
        )
        self._parity = None
        if symmetry and symmetry.inversion_index is not None:
            group, index = symmetry.group, symmetry.inversion_index
            self._parity = Parity.from_inversion(
                group.permutations[index], group.shifts[index], *orbitals[:2]
            )
            images = self._parity.images
            orbitals = orbitals._replace(
                images=images, classes=np.minimum(orbitals.classes, images)
            )
        self.orbitals = orbitals  # their classes are those of inversion alone

    @cached_property
    def _hamiltonian(self) -> Hamiltonian:
        return build_hamiltonian(*self._arguments, gamma_only=False)

    def compute_levels(self, kpoints: np.ndarray) -> np.ndarray:
        """Return the eigenvalues in eV at `kpoints`."""
        return self._compute_levels(self._hamiltonian, kpoints)

    def compute_spectrum(
        self,
        mesh: KMesh,
        orbitals: Orbitals | None,
        keep_states: bool,
        known_states: Sequence[States] = (),
    ) -> Spectrum:
        """Solve on a mesh, with Mulliken's analysis over the classes of `orbitals` if given.

        The k-points of `known_states` are not solved again.
        """
        if mesh.indices.size > 1:
            hamiltonian = self._hamiltonian
        else:  # merging each atom's images is faster
            hamiltonian = build_hamiltonian(*self._arguments, gamma_only=True)
        electrons, energies = hamiltonian.electrons, hamiltonian.energies
        if orbitals is None:
            return Spectrum(self._compute_levels(hamiltonian, mesh.points), electrons, energies)
        if known_states:
            is_new = np.ones(len(mesh.points), bool)
            is_new[[states.k for states in known_states]] = False
            new = self._iter_states(hamiltonian, mesh.points[is_new], True, keep_states)
            indices = is_new.nonzero()[0].tolist()
            new = (states._replace(k=indices[states.k]) for states in new)
            solutions: Iterable[States] = merge(known_states, new, key=attrgetter("k"))
        else:
            solutions = self._iter_states(hamiltonian, mesh.points, True, keep_states)
        levels, populations, states = analyse_eigenstates(
            solutions, mesh.weights, orbitals, len(orbitals.atoms), keep_states
        )
        return Spectrum(levels, electrons, energies, populations, states)

    def _compute_levels(self, hamiltonian: Hamiltonian, kpoints: np.ndarray) -> np.ndarray:
        levels = [states.levels for states in self._iter_states(hamiltonian, kpoints, False)]
        return np.sort(np.concatenate(levels).reshape(len(kpoints), -1))

    def _iter_states(
        self,
        hamiltonian: Hamiltonian,
        kpoints: np.ndarray,
        with_vectors: bool,
        keep_matrices: bool = False,
    ) -> Iterator[States]:
        zero = hamiltonian.offset * Hartree
        problems = iter_bloch_problems(hamiltonian.matrices, kpoints, self._parity)
        for k, orbitals, coefficients, transposes in problems:
            matrices = None
            if keep_matrices and len(orbitals) <= _MAX_KEPT_SIZE:
                matrices = BlochMatrices(transposes.copy(), zero)
            values, vectors, duals = solve_generalized(transposes, with_vectors)
            yield States(
                k, orbitals, values * Hartree + zero, vectors, duals, coefficients, matrices
            )
