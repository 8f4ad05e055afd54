"""The dipoles of transitions from occupied to empty levels, from the k-derivatives of H and S.

Löwdin's orthogonal orbitals are taken to lie at their atoms. The velocity is then the derivative of
S^(−1/2) H S^(−1/2), and a transition's dipole is its velocity over its energy. With y = S^(1/2) c
and X = ∂S^(1/2)/∂k,

    v_nm = c_n† (∂H/∂k) c_m − ε_m c_n† X y_m − ε_n y_n† X c_m.

Locating the overlap of two non-orthogonal orbitals at their midpoint is simpler, but fails where
orbitals are nearly linearly dependent: it gives MgO a permittivity of 30, and this gives 3.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.fft import fftn, ifftn
from scipy.spatial.distance import cdist
from scipy.special import softmax

from rosa_sklearn.electronic._analysis import convert_to_orbital_basis
from rosa_sklearn.electronic._driver import OneShotStep
from rosa_sklearn.electronic.native.numerics._hermitian import diagonalise_hermitian
from rosa_sklearn.structures import Geometry

_OCCUPATION_TOLERANCE = 1e-6  # an occupation this close to 0 or 1 is treated as exact
_MIN_OVERLAP = 1e-6  # rounding can make an eigenvalue of S negative
_IMAGE_TOLERANCE = 0.15  # Å; the temperature of the softmax over periodic images


class Transitions(NamedTuple):
    """One entry for each pair of levels at each k-point."""

    energies: np.ndarray  # eV
    electrons: np.ndarray  # per cell: 2 × the k-point weight × the difference in occupation
    velocities: np.ndarray  # eV Å, with a row for each axis


def compute_transitions(step: OneShotStep) -> Transitions:
    """Analyse a step with `states=True`, whose mesh has a supercell of about 11 Å or more."""
    step = step.unfold_mesh()
    assert step.populations is not None
    levels = (step.eigenvalues - step.fermi_level).astype(np.float32)
    occupied = np.s_[..., : (step.occupations > _OCCUPATION_TOLERANCE).sum(axis=1).max()]
    empty = np.s_[..., (step.occupations > 1 - _OCCUPATION_TOLERANCE).sum(axis=1).min() :]
    lower, upper = levels[occupied][:, :, None], levels[empty][:, None]

    solutions = convert_to_orbital_basis(step.states, step.populations.images)
    vectors = np.array([states.vectors for states in solutions])
    hamiltonian = np.array([states.build_hamiltonian(step.fermi_level) for states in solutions])
    overlap = np.array([states.build_overlap() for states in solutions])
    gradient = _BlochGradient(step)
    real_space = [gradient.transform_to_real_space(x) for x in (hamiltonian, overlap)]
    overlap_values, basis = map(
        np.array, zip(*(diagonalise_hermitian(np.asfortranarray(x)) for x in overlap), strict=True)
    )
    roots = np.sqrt(np.maximum(overlap_values, _MIN_OVERLAP), dtype=np.float32)[:, :, None]
    c = _get_adjoint(basis) @ vectors  # S is diagonal in this basis, so X is a quotient
    y, velocities = roots * c, []
    for axis in range(3):
        dh, ds = (gradient.compute_derivative(axis, x) for x in real_space)
        root_derivative = _get_adjoint(basis) @ ds @ basis / (roots + roots.mT)
        velocities.append(
            _get_adjoint(vectors[occupied]) @ dh @ vectors[empty]
            - _get_adjoint(c[occupied]) @ root_derivative @ y[empty] * upper
            - _get_adjoint(y[occupied]) @ root_derivative @ c[empty] * lower
        )
    differences = step.occupations[occupied][:, :, None] - step.occupations[empty][:, None]
    electrons, is_upward = 2 * step.weights[:, None, None] * differences, upper > lower
    return Transitions(
        (upper - lower)[is_upward], electrons[is_upward], np.array(velocities)[:, is_upward]
    )


def _get_adjoint(matrices: np.ndarray) -> np.ndarray:
    return matrices.conj().mT


class _BlochGradient:
    """Differentiates a matrix by k, up to a factor i, through its real-space blocks."""

    def __init__(self, step: OneShotStep) -> None:
        assert step.populations is not None
        self._size = step.mesh.size
        addresses = np.rint(step.kpoints * self._size).astype(int).T
        self._addresses, self._opposites = tuple(addresses), tuple(-addresses)
        self._axes = np.flatnonzero(self._size > 1).tolist()
        self._atoms = step.populations.atoms
        self._offsets = _compute_minimum_image_offsets(step.box, self._size)

    def transform_to_real_space(self, matrices: np.ndarray) -> np.ndarray:
        full_mesh = np.empty((*self._size, *matrices.shape[1:]), matrices.dtype)
        full_mesh[self._opposites], full_mesh[self._addresses] = matrices.conj(), matrices
        return fftn(full_mesh, axes=self._axes, overwrite_x=True).real.copy()

    def compute_derivative(self, axis: int, blocks: np.ndarray) -> np.ndarray:
        offsets = self._offsets[..., axis].take(self._atoms, -1).take(self._atoms, -2)
        derivative = ifftn(offsets * blocks, axes=self._axes)[self._addresses]
        return derivative if self._size.max() > 2 else derivative.real  # every k equals −k


def _compute_minimum_image_offsets(box: Geometry, mesh_size: np.ndarray) -> np.ndarray:
    """Return the interatomic vectors, as [three cell indices, first atom, second atom, axis].

    The mesh cannot distinguish a pair from its images in the supercell. The nearest image is
    used, and images at nearly equal distances are averaged.
    """
    cells, supercell = np.moveaxis(np.indices(tuple(mesh_size)), 0, -1), box.cell * np.c_[mesh_size]
    offsets = (cells @ box.cell)[..., None, None, :] + box.positions - box.positions[:, None]
    offsets -= np.rint(offsets @ np.linalg.inv(supercell)) * box.pbc @ supercell
    shifts = np.array(list(product(*([-1, 0, 1] if p else [0] for p in box.pbc)))) @ supercell
    weights = softmax(cdist(offsets.reshape(-1, 3), -shifts) / -_IMAGE_TOLERANCE, axis=1)
    return (offsets + (weights @ shifts).reshape(offsets.shape)).astype(np.float32)
