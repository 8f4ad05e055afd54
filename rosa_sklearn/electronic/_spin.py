"""A few spin-polarised steps in the space of the one-shot states.

Each spin's Hamiltonian is H + ½ (V S + S V), where V has four terms:

- charge: Σ γ_ab Δn_b on all orbitals of atom a;
- d-shell repulsion: K (N − N₀) on a d shell with N electrons, which γ underestimates;
- Stoner exchange: ∓ I m / 2 on a d shell with the moment m;
- Hubbard: U (½ − n) on a d shell, where n is that spin's 5 × 5 occupation matrix.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from ase.data import atomic_numbers, chemical_symbols

from rosa_sklearn.electronic._active_subspace import (
    ActiveSubspace,
    Eigenstates,
    PopulationSums,
    build_active_subspaces,
)
from rosa_sklearn.electronic._band_edges import compute_mesh_gap
from rosa_sklearn.electronic._charge import (
    build_coulomb_matrix,
    build_screening_matrix,
    run_anderson_mixing,
)
from rosa_sklearn.electronic._domain import KMesh
from rosa_sklearn.electronic._driver import OneShotStep
from rosa_sklearn.electronic._occupations import fill_levels, find_fermi_level
from rosa_sklearn.electronic._sampling import compute_submesh_weights
from rosa_sklearn.electronic._settings import SETTINGS, Settings
from rosa_sklearn.electronic._symmetry import SymmetryAverager
from rosa_sklearn.electronic.native.numerics._special_functions import compute_spherical_harmonics
from rosa_sklearn.structures import Geometry


def _tabulate_by_element(values: dict[str, float]) -> np.ndarray:
    return np.array([values.get(symbol, 0.0) for symbol in chemical_symbols])


_STONER = _tabulate_by_element({  # I, eV
    "Ti": 0.68, "V": 0.72, "Cr": 0.76, "Mn": 0.82, "Fe": 0.92, "Co": 0.98, "Ni": 1.0, "Cu": 0.9,
    **dict.fromkeys(["Mo", "Ru", "Rh"], 0.62), **dict.fromkeys(["W", "Re", "Os", "Ir"], 0.56),
})  # fmt: skip
# U in eV: the Materials Project's values, which it uses in oxides and fluorides.
_HUBBARD = _tabulate_by_element(
    {"V": 3.25, "Cr": 3.7, "Mn": 3.9, "Fe": 5.3, "Co": 3.32, "Ni": 6.2, "Mo": 4.38, "W": 6.2}
)
_HUBBARD_ANIONS = frozenset(atomic_numbers[symbol] for symbol in ("O", "F"))
_D_REPULSION = 3.0  # K, eV
_D_SCREENING = 0.45  # the fraction of a change in N that remains after the response to K
_SCREENED_REPULSION = _D_SCREENING * _D_REPULSION
_D_EXCESS = 0.3  # N₀ less the free atom's d electrons
_MAX_INITIAL_D_ELECTRONS = 9.3  # a full shell could never gain a moment
_STEP_COUNT = 6
# The ordering field: three directions of no symmetry in the frame of the cell, and eV along each.
_FIELD_DIRECTIONS = np.array([[0.9, 0.35, 0.1], [0.15, 0.75, 0.6], [0.5, -0.3, 0.85]])
_FIELD_STRENGTHS = np.array([0.25, -0.25, 0.1])
_CLOSED_SHELL_GAP_RANGE = (1.0, 2.0)  # eV, without spin; the field tapers to 0 across it
_BACKGROUND_DENSITY = 0.05  # 1/eV per atom, of other states at the Fermi level
SPIN_SIGNS = np.array([1, -1])
_IDENTITY = np.eye(5)
# A solid without one of these is a metal whose d band is too wide or too full to polarise.
_POLARISING_ELEMENTS = frozenset(
    atomic_numbers[symbol]
    for symbol in ("V", "Cr", "Mn", "Fe", "Co", "Ni", "N", "O", "F", "S", "Cl", "Se", "Br", "I")
)
_MAX_CLUSTER_ATOMS = 100  # a larger particle counts as a solid


@dataclass(frozen=True, eq=False)
class SpinStep:
    """The result of `run_spin_steps`, in eV.

    Attributes
    ----------
    eigenvalues, d_weights : ndarray of shape (2, n_kpoints, n_bands)
        Each spin's levels, unsorted, and the Mulliken weight of the magnetic d shells in those
        near the Fermi level.
    mesh : KMesh
        With orbital ordering, it has more irreducible points than the spin-restricted step's.
    fermi_level : float
    moments, charges : ndarray of shape (n_atoms,)
        Mulliken's, in μB and e.
    d_occupations : ndarray of shape (2, n_magnetic_atoms, 5)
        The eigenvalues of each spin's n.
    """

    eigenvalues: np.ndarray
    d_weights: np.ndarray
    mesh: KMesh
    fermi_level: float
    moments: np.ndarray
    charges: np.ndarray
    d_occupations: np.ndarray

    @property
    def weights(self) -> np.ndarray:
        return self.mesh.weights


def is_magnetic(numbers: np.ndarray) -> np.ndarray:
    """Return whether each atomic number has a d shell that may carry a moment."""
    return _STONER[numbers] > 0


def is_solid(cell: Geometry) -> bool:
    return bool(cell.pbc.any()) or len(cell.numbers) > _MAX_CLUSTER_ATOMS


def can_polarise(cell: Geometry) -> bool:
    """Return whether a cell has d shells for which the spin steps are worth running."""
    if (
        cell.pbc.all() or len(cell.numbers) > _MAX_CLUSTER_ATOMS
    ) and _POLARISING_ELEMENTS.isdisjoint(cell.numbers.tolist()):
        return False
    return bool(is_magnetic(cell.numbers).any())


def get_hubbard_values(numbers: np.ndarray) -> np.ndarray:
    """Return each atom's U in eV, which is 0 unless there is oxygen or fluorine."""
    if _HUBBARD_ANIONS.isdisjoint(numbers.tolist()):
        return np.zeros(len(numbers))
    return _HUBBARD[numbers]


def run_spin_steps(
    step: OneShotStep,
    hubbard_values: np.ndarray,
    settings: Settings = SETTINGS[1],
    fixed_moment: int | None = None,
) -> SpinStep:
    """Polarise a step that kept its states, from high spins directed as in `step.box`.

    `fixed_moment` fixes the net moment, in μB.
    """
    field_strength = 0.0
    if settings.orbital_ordering and hubbard_values[is_magnetic(step.box.numbers)].any():
        field_strength = np.interp(compute_mesh_gap(step), _CLOSED_SHELL_GAP_RANGE, [1, 0]).item()
    if field_strength:
        step = step.unfold_mesh()  # the field breaks the point group
    model = _SpinModel(step, hubbard_values, settings, fixed_moment, field_strength)
    state = model.build_initial_state()
    return model.build_result(run_anderson_mixing(model.compute_residual, state, _STEP_COUNT - 1))


def find_spin_fermi_levels(
    levels: np.ndarray, capacities: np.ndarray, electron_count: float, fixed_moment: float | None
) -> np.ndarray:
    """Return the Fermi level of each spin's row of `levels`; equal, unless the moment is fixed."""
    if fixed_moment is None:
        return np.array(
            [find_fermi_level(levels.ravel(), np.concatenate([capacities] * 2), electron_count)] * 2
        )
    counts = (electron_count + SPIN_SIGNS * fixed_moment) / 2
    return np.array([find_fermi_level(levels[i], capacities, counts[i]) for i in range(2)])


def align_spin_levels(
    levels: np.ndarray, step: OneShotStep, fixed_moment: int | None
) -> tuple[np.ndarray, float]:
    """Return `levels[spin, k-point, band]` and their common Fermi level; in a gap, its midpoint.

    If a fixed moment is not the ground state, the spins are shifted apart by the smallest magnetic
    field that makes it so.
    """
    if fixed_moment:
        up_count, down_count = (round(step.electrons) + SPIN_SIGNS * fixed_moment) // 2
        up, down = np.sort(levels)
        inversion = max(up[:, up_count - 1].max() - down[:, down_count].min(), 0)
        levels = levels - SPIN_SIGNS[:, None, None] * inversion / 2
    # They are occupied like two spin-restricted cells, in which each level holds two electrons.
    merged = np.sort(np.hstack(list(levels)))
    return levels, fill_levels(merged, step.weights, 2 * step.electrons).fermi_level


def _build_ordering_field(box: Geometry) -> np.ndarray:
    """Return a weak crystal field of no symmetry on a d shell, in eV.

    A partly filled set of degenerate orbitals is unstable under U. Without this field it stays
    metallic in a perfect crystal, and the slightest distortion decides how it splits.
    """
    left, _, right = np.linalg.svd(box.cell)
    harmonics = compute_spherical_harmonics(2, _FIELD_DIRECTIONS @ left @ right)[4:]
    field = harmonics * _FIELD_STRENGTHS @ harmonics.T * (4 * np.pi / 5)
    return field - np.trace(field) / 5 * _IDENTITY


class _Quadrature:
    """The eigenproblems that have a non-zero k-point weight."""

    def __init__(self, subspaces: list[ActiveSubspace], weights: np.ndarray) -> None:
        masks = [weights[subspace.k] > 0 for subspace in subspaces]
        self.subspaces = [
            s.select_kpoints(m) for s, m in zip(subspaces, masks, strict=True) if m.any()
        ]
        self.weights = [weights[subspace.k] for subspace in self.subspaces]
        pairs = list(zip(self.subspaces, self.weights, strict=True))
        self.level_weights = np.concatenate([w.repeat(s.levels.shape[1]) for s, w in pairs])
        self.deep_count = sum(w @ s.deep_counts for s, w in pairs)  # per spin


class _MeshPopulations(NamedTuple):
    """The sums over a quadrature, for each spin."""

    electrons: np.ndarray  # [spin, atom]
    matrices: np.ndarray  # [spin, shell, m, m′]
    d_densities: np.ndarray  # [spin, shell, m, m′], at the Fermi level
    d_weights: list[np.ndarray]  # of each subspace: [spin, problem, level]


class _SpinModel:
    """The fixed-point problem. A state is a flat array of each atom's Δn, then each matrix n."""

    def __init__(
        self,
        step: OneShotStep,
        hubbard_values: np.ndarray,
        settings: Settings,
        fixed_moment: int | None,
        field_strength: float,
    ) -> None:
        assert step.populations is not None
        box, populations = step.box, step.populations
        self._step, self._populations = step, populations
        self._free_electrons = np.bincount(populations.atoms, populations.free_occupations)
        self._fixed_moment, self._is_stabilized = fixed_moment, settings.stable_spin_iteration
        self._gamma = build_coulomb_matrix(box)
        self._screening = build_screening_matrix(box, self._gamma)
        self._magnetic_atoms = atoms = np.flatnonzero(is_magnetic(box.numbers))
        self._averager = SymmetryAverager(step.symmetry, atoms, l=2)
        self._stoner, self._hubbard = _STONER[box.numbers[atoms]], hubbard_values[atoms]
        self._is_spin_down = False if box.spin_down is None else box.spin_down[atoms]
        self._ordering_field: np.ndarray | float = 0.0
        if field_strength:
            strengths = field_strength * (self._hubbard > 0)
            self._ordering_field = strengths[:, None, None] * _build_ordering_field(box)
        # The screened potential on each d shell from an electron on each atom, and in each shell.
        self._atom_kernel = self._gamma[atoms] @ self._screening
        self._shell_kernel = self._atom_kernel[:, atoms] + _SCREENED_REPULSION * np.eye(len(atoms))

        d_orbitals = np.flatnonzero(populations.angular_momenta == 2)
        first_orbitals = d_orbitals[np.searchsorted(populations.atoms[d_orbitals], atoms)]
        self._reference_counts = 5 * populations.free_occupations[first_orbitals] + _D_EXCESS
        shell_indices = np.full(len(populations.atoms), -1)
        shell_indices[first_orbitals] = np.arange(len(atoms))
        subspaces = build_active_subspaces(step, shell_indices)
        self._full_mesh = _Quadrature(subspaces, step.weights)
        # Populations need far fewer k-points than gaps do, so only the last step uses them all.
        submesh_weights = compute_submesh_weights(box, step.mesh, settings.stable_spin_iteration)
        self._submesh = _Quadrature(subspaces, submesh_weights)

    def build_initial_state(self) -> np.ndarray:
        electrons = self._populations.count_electrons(self._step.weights, self._step.occupations)
        excess = np.bincount(self._populations.atoms, electrons) - self._free_electrons
        d_counts = np.minimum(self._reference_counts, _MAX_INITIAL_D_ELECTRONS)
        by_spin = np.clip([d_counts, d_counts - 5], 0, 5)
        by_spin = np.where(self._is_spin_down, by_spin[::-1], by_spin)
        matrices = by_spin[:, :, None, None] * _IDENTITY / 5
        return np.concatenate([self._screening @ excess, matrices.ravel()])

    def compute_residual(self, state: np.ndarray) -> np.ndarray:
        """Return the preconditioned change of the state in one step on the submesh."""
        solutions = self._solve_subspaces(state, self._submesh, self._ordering_field)
        return self._precondition_change(state, self._sum_populations(solutions, self._submesh))

    def _precondition_change(self, state: np.ndarray, populations: _MeshPopulations) -> np.ndarray:
        electrons, matrices, densities, _ = populations
        old_excess, old_matrices = self._split_state(state)
        excess = electrons[0] + electrons[1] - self._free_electrons - old_excess
        matrices = matrices - old_matrices
        d_changes = np.einsum("samm->a", matrices)
        if self._is_stabilized:
            backflow = self._compute_backflow(excess, d_changes, densities)
            counts = np.einsum("samm->a", backflow)
            excess[self._magnetic_atoms] += counts
            excess -= counts.sum() / len(excess)
            d_changes += counts
            matrices += backflow
        matrices -= (1 - _D_SCREENING) / 10 * d_changes[:, None, None] * _IDENTITY
        return np.concatenate([self._screening @ excess, matrices.ravel()])

    def build_result(self, state: np.ndarray) -> SpinStep:
        step = self._step
        solutions = self._solve_subspaces(state, self._full_mesh, 0.0)
        populations = self._sum_populations(solutions, self._full_mesh)
        electrons, matrices, _, shell_weights = populations
        excess = electrons[0] + electrons[1] - self._free_electrons
        if self._is_stabilized:
            # The charges from the submesh can misplace a gap by 0.5 eV. One more step, with the
            # full mesh's charges and to first order, removes most of that.
            change = self._precondition_change(state, populations)
            solutions = self._shift_levels(solutions, change)
            excess, next_matrices = self._split_state(state + change)
            d_changes = np.einsum("samm->a", next_matrices - matrices)
            matrices = matrices + d_changes[:, None, None] / 10 * _IDENTITY
        values = np.zeros((2, 2, step.eigenvalues.size + 1))  # the last entry receives the padding
        values[0, :, :-1] = np.concatenate([states.levels for states in step.states])
        problems = zip(self._full_mesh.subspaces, solutions, shell_weights, strict=True)
        for subspace, solution, weights in problems:
            values[:, :, subspace.level_indices] = solution.levels, weights
        levels, d_weights = values[..., :-1].reshape(2, 2, *step.eigenvalues.shape)
        levels, fermi_level = align_spin_levels(levels, step, self._fixed_moment)
        return SpinStep(
            eigenvalues=levels,
            d_weights=d_weights,
            mesh=step.mesh,
            fermi_level=fermi_level,
            moments=electrons[0] - electrons[1],
            charges=-excess,
            d_occupations=np.linalg.eigvalsh(matrices),
        )

    def _shift_levels(self, solutions: list[Eigenstates], change: np.ndarray) -> list[Eigenstates]:
        """Apply the charge and d-shell repulsion terms of a change of state, to first order."""
        excess, matrices = self._split_state(change)
        shifts, d_shifts = self._gamma @ excess, _D_REPULSION * np.einsum("samm->a", matrices)
        return [
            subspace.shift_levels(solution, shifts, d_shifts)
            for subspace, solution in zip(self._full_mesh.subspaces, solutions, strict=True)
        ]

    def _compute_backflow(
        self, excess: np.ndarray, d_changes: np.ndarray, densities: np.ndarray
    ) -> np.ndarray:
        """Return the change of each matrix n by which the Fermi surface opposes a change.

        This is a Newton step for narrow d bands. Without it, charge oscillates between equivalent
        atoms and grows tenfold in each step, from any displacement that makes them inequivalent.
        """
        totals, identity = np.maximum(np.einsum("samm->a", densities), 0), np.eye(len(d_changes))
        # Turns potentials into shifts relative to the Fermi level, which conserves the electrons.
        relative = identity - totals / (totals.sum() + _BACKGROUND_DENSITY * len(excess))
        potential = self._atom_kernel @ excess + _SCREENED_REPULSION * d_changes
        dielectric_matrix = identity + self._shell_kernel * totals @ relative
        shifts = relative @ np.linalg.solve(dielectric_matrix, potential)
        return -shifts[:, None, None] * densities

    def _solve_subspaces(
        self, state: np.ndarray, quadrature: _Quadrature, field: np.ndarray | float
    ) -> list[Eigenstates]:
        excess, matrices = self._split_state(state)
        up, down = np.einsum("samm->sa", matrices)
        diagonal = (self._hubbard - SPIN_SIGNS[:, None] * (self._stoner * (up - down))) / 2
        diagonal += _D_REPULSION * (up + down - self._reference_counts)
        blocks = diagonal[:, :, None, None] * _IDENTITY - self._hubbard[:, None, None] * matrices
        blocks += field
        shifts = self._gamma @ excess - self._step.charge_potential  # that part is already in H
        return [subspace.solve_eigenproblem(shifts, blocks) for subspace in quadrature.subspaces]

    def _sum_populations(
        self, solutions: list[Eigenstates], quadrature: _Quadrature
    ) -> _MeshPopulations:
        levels = np.concatenate([solution.levels.reshape(2, -1) for solution in solutions], axis=1)
        electron_count = self._step.electrons - 2 * quadrature.deep_count
        fermi_levels = find_spin_fermi_levels(
            levels, quadrature.level_weights, electron_count, self._fixed_moment
        )
        sums = PopulationSums(
            np.zeros((2, len(self._gamma))), np.zeros((2, 2, len(self._magnetic_atoms), 5, 5))
        )
        problems = zip(quadrature.subspaces, quadrature.weights, solutions, strict=True)
        d_weights = [
            subspace.add_populations(solution, fermi_levels, weights, sums)
            for subspace, weights, solution in problems
        ]
        electrons = self._averager.average_atoms(sums.electrons)
        matrices = self._averager.average_shell_matrices(sums.matrices)
        return _MeshPopulations(electrons, matrices[0], matrices[1], d_weights)

    def _split_state(self, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return state[: len(self._gamma)], state[len(self._gamma) :].reshape(2, -1, 5, 5)
