"""ROSA: descriptors from one non-self-consistent DFT step."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral, Real
from os import PathLike
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rosa_sklearn._sklearn_compat import Interval, StrOptions
from rosa_sklearn.electronic import (
    ENGINES,
    LATEST_DEFINITION,
    MAX_ORBITALS,
    SETTINGS,
    TABLES_VERSION,
    OneShotStep,
    check_engine,
    get_gpaw_versions,
    is_magnetic,
)
from rosa_sklearn.execution import Job
from rosa_sklearn.featurizers._base import ROSA_CITATION, Column, StructureFeaturizer
from rosa_sklearn.featurizers.rosa._calculation import Calculation, Solution
from rosa_sklearn.featurizers.rosa._disorder import (
    build_canonical_cell,
)
from rosa_sklearn.featurizers.rosa._f_shells import has_f_shell
from rosa_sklearn.featurizers.rosa._levels import (
    ENERGY_COLUMNS,
    PER_ATOM_COLUMNS,
    PER_CELL_COLUMNS,
    compute_energy_values,
    compute_per_atom_values,
    compute_per_cell_values,
)
from rosa_sklearn.featurizers.rosa._magnetism import MAGNETIC_COLUMNS, compute_magnetic_values
from rosa_sklearn.featurizers.rosa._optics import (
    MAX_OPTICS_ORBITALS,
    MIN_OPTICS_KPOINT_LENGTH,
    OPTICS_COLUMNS,
    compute_optics_values,
)
from rosa_sklearn.featurizers.rosa._populations import POPULATION_COLUMNS, compute_population_values
from rosa_sklearn.featurizers.rosa._projections import ProjectedStates
from rosa_sklearn.featurizers.rosa._substitution import (
    LOCALIZED_GAP_COLUMN,
    SUBSTITUTION_RULES,
    VALENCE_COLUMNS,
    build_substitution_table,
)
from rosa_sklearn.io import to_validated_geometry
from rosa_sklearn.structures import Geometry, SharedGeometry


class ROSAFeaturizer(StructureFeaturizer):
    """Levels, energies and charges from one DFT step on superposed atomic densities.

    The step is PBE in the primitive Niggli cell. ``from_preset("paper")`` gives the 109 published
    columns; `describe_columns` lists the columns of any settings.

    Parameters
    ----------
    engine : {"native", "gpaw"}, default="native"
        Both give the same numbers. "gpaw" needs GPAW and is far slower.
    kpoint_length : float, default=11.0
        The k-point density: the Γ-centred mesh is the smallest that represents a supercell this
        many Å a side. 0 is Γ alone. The smallest cells get a denser mesh.
    levels : {"per_atom", "per_cell"}, default="per_atom"
        Read the levels at fixed numbers of electrons per atom from the gap, with gaps and the
        density of states; or take the cell's 50 levels on each side of the Fermi level.
    neutral_atoms : bool, default=True
        Start from atoms that are each neutral. GPAW makes only the cell neutral, which leaves a
        false field across slabs and superlattices. Plane waves cannot do this.
    populations : bool, default=True
        Add Mulliken charges, the character of the band edges and of the s, p and d bands.
        Plane waves cannot give these.
    substitution : {"valence", "twin", "yttrium"} or dict, default="valence"
        The substitute for a lanthanide or an element without a PAW data set. "valence" keeps
        cerium's 4f shell, finds the valence that the environment requires of Pr, Eu, Tb, Yb and the
        actinides, and adds columns for it. "twin" always takes the same chemically
        similar element, and "yttrium" takes Y. A dict such as ``{"Gd": "Gd"}`` amends "twin".
    positive_shares : bool, default=True
        Omit negative Mulliken weights, so that the bands' centres and characters stay in
        their physical range.
    spin : bool or "given", default=True
        Add the group M. A magnet gets a few cheap steps with charge response, exchange and a
        Hubbard U. True starts them ferromagnetic; "given" reads the input's moment directions and
        spin multiplicity. It has no effect without `populations`.
    optics : bool, default=False
        Add the group optics: polarisabilities, refractive indices and oscillator strengths. It
        helps most with optical targets, and a crystal takes over three times as long.
    symmetry : bool, default=True
        Let the native engine save time by the space group. Levels move by a few meV.
    basis : str, default="extended"
        "minimal" is GPAW's default, and "extended" adds empty p and d orbitals to Ca, Sr and Ba,
        and an s orbital to the noble gases, which otherwise have none. With ``engine="gpaw"``, any
        of GPAW's bases, such as "dzp".
    gpaw_options : dict, optional
        More arguments for ``gpaw.GPAW``, such as ``{"h": 0.15}`` or ``{"mode": "pw"}``.
    definition : int, default=the latest
        The version of the columns' definitions. Caches and model files record it, so a stored model
        keeps its columns when a later version becomes the default.
    n_jobs : int, optional
        Worker processes, as in joblib.
    memory : str or path, optional
        A directory that caches rows between runs.
    on_error : {"raise", "nan"}, default="raise"
        Stop at a structure that cannot be featurized, or give it a row of NaN and warn once.
    verbose : int, default=0
        Show a progress bar.

    Examples
    --------
    >>> from ase.build import bulk
    >>> rosa = ROSAFeaturizer().set_output(transform="pandas")
    >>> rosa.transform([bulk("Al"), bulk("C")])["gap.indirect"].round().tolist()
    [0.0, 6.0]
    >>> ROSAFeaturizer.from_preset("paper").transform([bulk("Si")]).shape
    (1, 109)
    """

    definition_version = f"1, tables {TABLES_VERSION}"
    added_parameters: ClassVar[dict[str, Any]] = {
        **dict.fromkeys(["positive_shares", "spin", "optics", "symmetry"], False),
        "definition": 1,
    }
    _key_salt = "rosa_sklearn.featurizers._rosa"
    _presets: ClassVar[dict[str, dict]] = {
        "default": {},
        "paper": {
            "kpoint_length": 0.0,
            "levels": "per_cell",
            "neutral_atoms": False,
            "populations": False,
            "substitution": "yttrium",
            "positive_shares": False,
            "spin": False,
            "symmetry": False,
            "basis": "minimal",
            "definition": 1,
        },
    }
    _parameter_constraints: ClassVar[dict[str, list]] = {
        **StructureFeaturizer._parameter_constraints,
        "engine": [StrOptions(set(ENGINES))],
        "kpoint_length": [Interval(Real, 0, 100, closed="both")],
        "levels": [StrOptions({"per_atom", "per_cell"})],
        "neutral_atoms": ["boolean"],
        "populations": ["boolean"],
        "substitution": [StrOptions(set(SUBSTITUTION_RULES)), Mapping],
        "positive_shares": ["boolean"],
        "spin": ["boolean", StrOptions({"given"})],
        "optics": ["boolean"],
        "symmetry": ["boolean"],
        "basis": [str],
        "gpaw_options": [Mapping, None],
        "definition": [Interval(Integral, 1, LATEST_DEFINITION, closed="both")],
    }
    _citations: ClassVar[list[str]] = [ROSA_CITATION]

    def __init__(
        self,
        *,
        engine: str = "native",
        kpoint_length: float = 11.0,
        levels: str = "per_atom",
        neutral_atoms: bool = True,
        populations: bool = True,
        substitution: str | Mapping[str, str] = "valence",
        positive_shares: bool = True,
        spin: bool | str = True,
        optics: bool = False,
        symmetry: bool = True,
        basis: str = "extended",
        gpaw_options: Mapping[str, Any] | None = None,
        definition: int = LATEST_DEFINITION,
        n_jobs: int | None = None,
        memory: str | PathLike | None = None,
        on_error: str = "raise",
        verbose: int = 0,
    ) -> None:
        self.engine = engine
        self.kpoint_length = kpoint_length
        self.levels = levels
        self.neutral_atoms = neutral_atoms
        self.populations = populations
        self.substitution = substitution
        self.positive_shares = positive_shares
        self.spin = spin
        self.optics = optics
        self.symmetry = symmetry
        self.basis = basis
        self.gpaw_options = gpaw_options
        self.definition = definition
        self.n_jobs = n_jobs
        self.memory = memory
        self.on_error = on_error
        self.verbose = verbose

    def one_shot(self, structure: Any) -> OneShotStep:
        """Return the DFT step that one ordered structure's row is computed from."""
        self._validate_params()
        calculation = self.calculation()
        geometry, magnetic = self._select_spins(to_validated_geometry(structure))
        cell = build_canonical_cell(geometry, magnetic, calculation.settings.translation_tolerance)
        return calculation.solve_cell(cell).step

    def calculation(self) -> Calculation:
        """Return the parameters that determine the steps, with the methods that run them."""
        return Calculation(
            engine=self.engine,
            kpoint_length=self.kpoint_length,
            neutral_atoms=self.neutral_atoms,
            populations=self.populations,
            substitution=self.substitution,
            spin=self._has_spin,
            symmetry=self.symmetry,
            basis=self.basis,
            gpaw_options=self.gpaw_options,
            definition=self.definition,
            max_orbitals=MAX_OPTICS_ORBITALS if self.optics else MAX_ORBITALS,
            reads_multiplicity=self.spin == "given",
        )

    def _validate_params(self) -> None:
        # An invalid parameter is not the fault of a row, so it must not become rows of NaN.
        super()._validate_params()
        check_engine(
            self.engine, self.basis, self.gpaw_options, self.neutral_atoms, self.populations
        )
        build_substitution_table(self.substitution)
        if self.optics and (not self.populations or self.kpoint_length < MIN_OPTICS_KPOINT_LENGTH):
            raise ValueError(
                "optics=True needs populations=True and kpoint_length >= "
                f"{MIN_OPTICS_KPOINT_LENGTH:g}; got populations={self.populations!r}, "
                f"kpoint_length={self.kpoint_length!r}."
            )

    def external_versions(self) -> dict[str, Any]:
        return get_gpaw_versions() if self.engine == "gpaw" else {}

    def define_columns(self) -> list[Column]:
        levels = PER_ATOM_COLUMNS if self.levels == "per_atom" else PER_CELL_COLUMNS
        populations = POPULATION_COLUMNS if self.populations else []
        magnetic = MAGNETIC_COLUMNS if self._has_spin else []
        valence = VALENCE_COLUMNS if self.substitution == "valence" else []
        if valence and SETTINGS[self.definition].localized_f_shells:
            valence = [*valence, LOCALIZED_GAP_COLUMN]
        optics = OPTICS_COLUMNS if self.optics else []
        return levels + ENERGY_COLUMNS + populations + magnetic + valence + optics

    def check_structure(self, geometry: Geometry) -> None:
        self.calculation().check_size(*self._select_spins(geometry))

    @property
    def _has_spin(self) -> bool:
        return bool(self.spin and self.populations)

    def _create_job(self, skip_errors: bool, progress: bool) -> Job:
        return super()._create_job(skip_errors, progress)._replace(reads_spins=self.spin == "given")

    def _select_spins(self, geometry: Geometry) -> tuple[Geometry, bool]:
        """Return the structure with its magnetic atoms' spins, and whether any are antiparallel."""
        if self.spin != "given" or not self._has_spin or geometry.spin_down is None:
            return geometry, False
        magnetic = is_magnetic(build_substitution_table(self.substitution)[geometry.numbers])
        if SETTINGS[self.definition].localized_f_shells:
            magnetic |= has_f_shell(geometry.numbers)
        spin_down = geometry.spin_down & magnetic
        return replace(geometry, spin_down=spin_down), 0 < spin_down.sum() < magnetic.sum()

    def compute_row(self, geometry: Geometry) -> NDArray[np.float64]:
        solutions = self.solutions(geometry, states=self.optics)
        rows = [weight * self._compute_values(solution) for weight, solution in solutions]
        return np.sum(rows, axis=0)

    def solutions(self, geometry: Geometry, states: bool = False) -> list[tuple[float, Solution]]:
        """Return the (weight, solution) pairs whose weighted mean represents a valid structure.

        With `states`, the solutions keep their eigenvectors and are cached on a shared geometry.
        """
        calculation = self.calculation()
        cache = geometry.cached_results if isinstance(geometry, SharedGeometry) else {}
        if (key := ("solutions", repr(calculation))) in cache:
            return cache[key]
        ordered = calculation.build_ordered_cells(*self._select_spins(geometry))
        mixture = calculation._replace(keep_states=states).iter_solutions(ordered)
        solutions = [(weight, solution) for _, weight, solution in mixture]
        if states:
            cache[key] = solutions
        return solutions

    def _compute_values(self, solution: Solution) -> np.ndarray:
        step, atom_count = solution.step, len(solution.cell.numbers)
        if self.levels == "per_atom" or self._has_spin:
            per_atom = compute_per_atom_values(step, atom_count, solution.edge_corrections)
        groups: list[ArrayLike] = [
            per_atom if self.levels == "per_atom" else compute_per_cell_values(step),
            compute_energy_values(step, atom_count),
        ]
        if self.populations:
            if self.positive_shares:
                states = solution.projected_states
            else:
                states = ProjectedStates(step, clip_negative=False)
            numbers = solution.cell.numbers
            groups.append(compute_population_values(states, solution.electrostatics, numbers))
        if self._has_spin:
            groups.append(compute_magnetic_values(solution, per_atom))
        if self.substitution == "valence":
            _, released_electrons, twin_gap, released_gap = solution.valences
            if not released_electrons:  # the step is then the twins'
                twin_gap = max(twin_gap - solution.edge_corrections.gap, 0)
            groups.append([released_electrons, twin_gap])
            if solution.settings.localized_f_shells:
                groups.append([released_gap])
        if self.optics:
            groups.append(compute_optics_values(step))
        return np.concatenate(groups)
