"""The steps that represent one structure: its ordered cells, substitutes, electrons and spin."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from rosa_sklearn.electronic import (
    MAX_ORBITALS,
    SETTINGS,
    EdgeCorrections,
    OneShotStep,
    Settings,
    SpinStep,
    can_polarise,
    check_mesh,
    choose_adaptive_mesh_size,
    choose_mesh_size,
    get_hubbard_values,
    one_shot,
    run_spin_steps,
    run_stoner_steps,
    search_band_edges,
)
from rosa_sklearn.featurizers.rosa._disorder import (
    OrderedCells,
    build_ordered_cells,
    distribute_electrons,
)
from rosa_sklearn.featurizers.rosa._f_shells import compute_f_moments
from rosa_sklearn.featurizers.rosa._projections import (
    Electrostatics,
    ProjectedStates,
    compute_electrostatics,
)
from rosa_sklearn.featurizers.rosa._substitution import (
    Valences,
    build_substitution_table,
    has_itinerant_5f,
    has_pinned_4f,
    select_valences,
)
from rosa_sklearn.structures import Geometry

_MAX_UNCHECKED_ATOMS = 200  # a smaller cell is not worth reducing only to check its size early


@dataclass(frozen=True, eq=False)
class Solution:
    """The electronic structure of one ordered cell with an integer number of electrons."""

    cell: Geometry
    substituted_cell: Geometry  # the same cell, with the elements that were computed
    step: OneShotStep
    valences: Valences
    settings: Settings
    spin: SpinStep | None = None
    f_moments: np.ndarray | float = 0.0  # of the localized f shells, μB

    @cached_property
    def edge_corrections(self) -> EdgeCorrections:
        """How far the spin-restricted band edges lie beyond those on the mesh."""
        return search_band_edges(self.step) if self.settings.band_edge_search else EdgeCorrections()

    @cached_property
    def projected_states(self) -> ProjectedStates:
        """The Mulliken projections, without negative weights."""
        return ProjectedStates(self.step, clip_negative=True)

    @cached_property
    def electrostatics(self) -> Electrostatics:
        return compute_electrostatics(self.projected_states, self.step.box)

    @property
    def moments(self) -> np.ndarray:
        """Each atom's magnetic moment in μB."""
        if self.spin is None:
            return np.zeros(len(self.cell.numbers)) + self.f_moments
        return self._average_equivalent_atoms(self.spin.moments) + self.f_moments

    @property
    def relaxed_charges(self) -> np.ndarray:
        """Each atom's Mulliken charge in e, after the spin steps if there are any."""
        if self.spin is None:
            return self.electrostatics.charges
        return self._average_equivalent_atoms(self.spin.charges)

    def _average_equivalent_atoms(self, values: np.ndarray) -> np.ndarray:
        """Orbital ordering breaks the symmetry in an arbitrary direction; average over them all."""
        return values[self.step.symmetry.permutations].mean(axis=0)


class Calculation(NamedTuple):
    """The parameters of `ROSAFeaturizer` that determine the steps."""

    engine: str
    kpoint_length: float
    neutral_atoms: bool
    populations: bool
    substitution: str | Mapping[str, str]
    spin: bool
    symmetry: bool
    basis: str
    gpaw_options: Mapping[str, Any] | None
    definition: int
    max_orbitals: int = MAX_ORBITALS
    reads_multiplicity: bool = False  # whether a stated spin multiplicity fixes the net moment
    keep_states: bool = False  # also where the spin steps do not need them

    @classmethod
    def from_definition(cls, definition: int) -> Self:
        """Return the calculation for sites and bonds, which no constructor default affects."""
        settings = SETTINGS[definition]
        return cls(
            engine="native",
            kpoint_length=settings.kpoint_length,
            neutral_atoms=settings.neutral_atoms,
            populations=True,
            substitution=settings.substitution,
            spin=settings.spin,
            symmetry=settings.symmetry,
            basis=settings.basis,
            gpaw_options=None,
            definition=definition,
        )

    @property
    def settings(self) -> Settings:
        return SETTINGS[self.definition]

    @property
    def engine_basis(self) -> str:
        """The engine's name for `basis` in this definition."""
        return self.settings.extended_basis if self.basis == "extended" else self.basis

    def build_ordered_cells(self, geometry: Geometry, magnetic: bool = False) -> OrderedCells:
        """Return the ordered cells of a structure, reduced as this definition requires."""
        return build_ordered_cells(geometry, magnetic, self.settings.translation_tolerance)

    def check_size(self, geometry: Geometry, magnetic: bool = False) -> None:
        """Raise ValueError early if a large structure exceeds the orbital or k-point limit."""
        if len(geometry.numbers) > _MAX_UNCHECKED_ATOMS:
            for cell in self.build_ordered_cells(geometry, magnetic).cells:
                self._check_mesh(self._substitute_elements(cell))

    def solve_cell(self, cell: Geometry) -> Solution:
        """Run the spin-restricted step in an ordered cell, without reducing the cell."""
        twin_cell, settings = self._substitute_elements(cell), self.settings
        step, twins = self._run_step(twin_cell), twin_cell.numbers
        if self.substitution != "valence":
            return Solution(cell, twin_cell, step, Valences(twins), settings)
        valences = select_valences(cell.numbers, twins, step)
        if (valences.numbers == twins).all() or (
            settings.localized_f_shells and has_pinned_4f(cell.numbers, twins, valences)
        ):
            return Solution(cell, twin_cell, step, valences, settings)
        changed_cell = replace(cell, numbers=valences.numbers)
        changed_step = self._run_step(changed_cell)
        if settings.localized_f_shells and has_itinerant_5f(cell.numbers, twins, changed_step):
            valences = Valences(twins, twin_gap=valences.twin_gap)
            return Solution(cell, twin_cell, step, valences, settings)
        return Solution(cell, changed_cell, changed_step, valences, settings)

    def iter_solutions(self, ordered: OrderedCells) -> Iterator[tuple[int, float, Solution]]:
        """Yield (cell index, weight, solution). The weighted mean represents the structure."""
        solutions = [self.solve_cell(cell) for cell in ordered.cells]
        if len(solutions) == 1:
            electron_counts = [solutions[0].step.electrons]
        else:
            electron_counts = distribute_electrons(
                [solution.substituted_cell for solution in solutions],
                [solution.step for solution in solutions],
                ordered.weights * ordered.multiplicities,
                ordered.missing_electrons,
            )
        for index, (solution, count) in enumerate(zip(solutions, electron_counts, strict=True)):
            # Gaps and edges are discontinuous at integer counts, so a fraction mixes two counts.
            max_electrons = 2 * solution.step.eigenvalues.shape[1]
            floor, fraction = divmod(min(max(round(count, 6), 1), max_electrons), 1)
            for electrons, weight in (floor, 1 - fraction), (floor + 1, fraction):
                if weight:
                    yield (
                        index,
                        weight * ordered.weights[index],
                        self._occupy_solution(solution, electrons),
                    )

    def _substitute_elements(self, cell: Geometry) -> Geometry:
        return replace(cell, numbers=build_substitution_table(self.substitution)[cell.numbers])

    def _choose_mesh_size(self, cell: Geometry) -> list[int]:
        choose = choose_adaptive_mesh_size if self.settings.adaptive_mesh else choose_mesh_size
        return choose(cell, self.kpoint_length)

    def _check_mesh(self, cell: Geometry) -> None:
        check_mesh(cell, self._choose_mesh_size(cell), self.engine_basis, self.max_orbitals)

    def _run_step(self, cell: Geometry) -> OneShotStep:
        if self.max_orbitals < MAX_ORBITALS:  # `one_shot` checks the general limit
            self._check_mesh(cell)
        return one_shot(
            cell,
            self._choose_mesh_size(cell),
            self.engine_basis,
            self.engine,
            gpaw_options=self.gpaw_options,
            neutral_atoms=self.neutral_atoms,
            populations=self.populations,
            states=self.keep_states or (self.spin and can_polarise(cell)),
            symmetry=self.symmetry,
            settings=self.settings,
        )

    def _occupy_solution(self, solution: Solution, electrons: float) -> Solution:
        """Return the solution with `electrons` valence electrons, after any spin steps."""
        step, numbers = solution.step.refilled(electrons), solution.cell.numbers
        if not self.spin:
            return replace(solution, step=step)
        settings, substitutes = self.settings, solution.valences.numbers
        f_moments = np.zeros(len(numbers))
        if settings.localized_f_shells:
            f_moments = compute_f_moments(numbers, substitutes, step)
        spin, fixed_moment = None, self._compute_fixed_moment(solution.cell, step, f_moments)
        if can_polarise(solution.substituted_cell):
            # U belongs to the real elements: uranium does not get tungsten's.
            spin = run_spin_steps(step, get_hubbard_values(numbers), settings, fixed_moment)
        elif settings.sp_magnetism and (substitutes == solution.substituted_cell.numbers).all():
            # With a pinned 4f level, the holes in the bands are already counted in the f moments.
            spin = run_stoner_steps(step, fixed_moment)
        return replace(solution, step=step, spin=spin, f_moments=f_moments)

    def _compute_fixed_moment(
        self, cell: Geometry, step: OneShotStep, f_moments: np.ndarray
    ) -> int | None:
        """Return the net moment of the bands that the input's spin multiplicity requires."""
        multiplicity = cell.spin_multiplicity
        if not (multiplicity and self.reads_multiplicity and self.settings.sp_magnetism):
            return None
        f_moment = round(f_moments.sum())
        moment, band_count = abs(multiplicity - 1 - f_moment), step.eigenvalues.shape[1]
        if (step.electrons - moment) % 2 or moment > min(
            step.electrons, 2 * band_count - step.electrons
        ):
            raise ValueError(
                f"spin_multiplicity={multiplicity} is impossible with {step.electrons:g} valence "
                f"electrons in {band_count} orbitals. Correct it, or use spin=True to ignore it."
            )
        return moment
