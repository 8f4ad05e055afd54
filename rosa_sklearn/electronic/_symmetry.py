"""The symmetry operations that a step uses, and their action on its atoms and orbitals."""

from typing import NamedTuple

import numpy as np

from rosa_sklearn.electronic._analysis import Orbitals
from rosa_sklearn.electronic._domain import mask_mesh_rotations
from rosa_sklearn.electronic._settings import Settings
from rosa_sklearn.electronic.native.numerics._special_functions import MAX_L
from rosa_sklearn.electronic.native.numerics._symmetrization import compute_harmonic_rotations
from rosa_sklearn.structures import Geometry, Symmetry, find_inversion, find_symmetry

_IDENTITY_HARMONICS = np.eye((MAX_L + 1) ** 2, dtype=np.float32)[None]


class CellSymmetry(NamedTuple):
    """The group with which the native engine assembles H and S."""

    box: Geometry  # made exactly symmetric
    group: Symmetry
    is_point_group: bool  # False in definition 1, where only inversion is used
    inversion_index: int | None
    cartesian_rotations: np.ndarray
    harmonic_rotations: np.ndarray

    @property
    def centre(self) -> np.ndarray | None:
        """The centre of inversion, in lattice vectors."""
        if self.inversion_index is None:
            return None
        return self.group.translations[self.inversion_index] / 2

    def restrict_to_mesh(
        self, mesh_size: np.ndarray, orbitals: Orbitals
    ) -> tuple[np.ndarray, OrbitalSymmetry]:
        """Return the integer rotations that preserve a mesh, and their action on the orbitals."""
        mask = mask_mesh_rotations(mesh_size, self.group.rotations)
        rotations = self.group.rotations.compress(mask, axis=0)
        # Time reversal already relates k to −k, and the orbitals' classes include inversion.
        if len(rotations) == (1 if self.inversion_index is None else 2):
            return rotations, OrbitalSymmetry.from_identity(orbitals)
        permutations = self.group.permutations.compress(mask, axis=0)
        starts, shells = orbitals.atoms.searchsorted(permutations[0]), orbitals.shell_indices
        offsets = (starts.take(permutations.min(axis=0)) - starts).take(orbitals.atoms)
        classes = (shells.searchsorted(shells) + offsets).astype(np.uint32)
        return rotations, OrbitalSymmetry(
            self.cartesian_rotations.compress(mask, axis=0),
            permutations,
            self.harmonic_rotations.compress(mask, axis=0),
            orbitals._replace(classes=classes),
        )


def find_cell_symmetry(box: Geometry, settings: Settings) -> CellSymmetry | None:
    """Return the symmetry that `settings` allow, or None if there is none."""
    if settings.point_group:
        group = find_symmetry(box, settings.symmetry_tolerance)
    elif (inversion := find_inversion(box)) is None:
        return None
    else:
        group = Symmetry(
            rotations=np.array([1, -1])[:, None, None] * np.eye(3, dtype=int),
            translations=np.array([np.zeros(3), 2 * inversion.centre]),
            permutations=np.array([np.arange(len(box.numbers)), inversion.partners]),
            shifts=np.array([np.zeros_like(inversion.shifts), inversion.shifts], int),
        )
    if group.order == 1:
        return None
    box, traces = group.symmetrize_geometry(box), group.rotations.trace(axis1=1, axis2=2).tolist()
    rotations = np.linalg.inv(box.cell) @ group.rotations @ box.cell
    inversion_index = traces.index(-3) if -3 in traces else None
    harmonic_rotations = compute_harmonic_rotations(rotations)
    return CellSymmetry(
        box, group, settings.point_group, inversion_index, rotations, harmonic_rotations
    )


class OrbitalSymmetry(NamedTuple):
    """The operations that reduced the k-point mesh; the identity is first.

    A sum over the irreducible k-points equals the sum over the mesh once it is symmetrized.
    """

    rotations: np.ndarray  # [operation]: Cartesian, r′ = r @ rotation
    permutations: np.ndarray  # [operation, atom]: the atom's image
    harmonic_rotations: np.ndarray  # [operation]: D, with Y(r′) = D @ Y(r)
    orbitals: Orbitals

    @classmethod
    def from_identity(cls, orbitals: Orbitals) -> OrbitalSymmetry:
        """Build the trivial group, for a mesh that only time reversal reduced."""
        permutation = np.arange(orbitals.atoms[-1] + 1)
        return cls(np.eye(3)[None], permutation[None], _IDENTITY_HARMONICS, orbitals)

    @property
    def orbital_harmonics(self) -> np.ndarray:
        """Each orbital's row l² + l + m of D."""
        return self.orbitals.harmonics


class SymmetryAverager:
    """Turns sums over the irreducible k-points, in the parity-adapted basis, into sums over a mesh.

    `atoms` lists, in ascending order, whole orbits of atoms that have a shell with this `l`.
    """

    def __init__(self, symmetry: OrbitalSymmetry, atoms: np.ndarray, l: int) -> None:
        orbitals, permutations = symmetry.orbitals, symmetry.permutations
        first_orbitals = orbitals.atoms.searchsorted(permutations[0])
        d = symmetry.harmonic_rotations[:, l * l : (l + 1) ** 2, l * l : (l + 1) ** 2]
        partners = orbitals.atoms.take(orbitals.images.take(first_orbitals))
        if len(permutations) == 1:  # a larger group includes any inversion
            permutations, d = np.array([permutations[0], partners]), d.repeat(2, axis=0)
        self._atom_images = permutations.T
        self._shell_images = atoms.searchsorted(permutations.T.take(atoms, axis=0))
        # The sum of Dᵀ n D over the operations is one product, with the Kronecker squares of D.
        squares = d[:, :, None, :, None] * d[:, None, :, None, :].astype(float)
        squares = (squares + squares.mT) / (2 * len(d))  # time reversal transposes n
        self._squares = squares.reshape(-1, (2 * l + 1) ** 2)

    def average_atoms(self, values: np.ndarray) -> np.ndarray:
        """Average `values[..., atom]` over equivalent atoms."""
        return values.take(self._atom_images, axis=-1).sum(axis=-1) / self._atom_images.shape[1]

    def average_shell_matrices(self, matrices: np.ndarray) -> np.ndarray:
        """Average real `matrices[..., shell, m, m′]` over the group and time reversal."""
        images = matrices.take(self._shell_images, axis=-3)
        return images.reshape(-1, len(self._squares)).dot(self._squares).reshape(matrices.shape)
