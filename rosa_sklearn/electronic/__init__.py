"""One non-self-consistent DFT step from superposed atomic densities."""

from rosa_sklearn.electronic._analysis import Populations, cast_to_single_precision
from rosa_sklearn.electronic._band_edges import EdgeCorrections, compute_mesh_gap, search_band_edges
from rosa_sklearn.electronic._bonds import BondValues, compute_bond_values, compute_lowdin_energies
from rosa_sklearn.electronic._domain import (
    build_gamma_centred_mesh,
    build_simulation_cell,
    choose_mesh_size,
    mask_mesh_rotations,
)
from rosa_sklearn.electronic._driver import OneShotStep, one_shot
from rosa_sklearn.electronic._gpaw_engine import get_gpaw_versions
from rosa_sklearn.electronic._occupations import ASSUMED_GAP, SMEARING_WIDTH, find_fermi_level
from rosa_sklearn.electronic._sampling import choose_adaptive_mesh_size
from rosa_sklearn.electronic._settings import LATEST_DEFINITION, SETTINGS, Settings
from rosa_sklearn.electronic._spin import (
    SpinStep,
    can_polarise,
    get_hubbard_values,
    is_magnetic,
    run_spin_steps,
)
from rosa_sklearn.electronic._stoner import run_stoner_steps
from rosa_sklearn.electronic._tables import TABLES_VERSION, get_tabulated_elements
from rosa_sklearn.electronic._transitions import compute_transitions
from rosa_sklearn.electronic._validation import (
    ENGINES,
    MAX_ORBITALS,
    check_engine,
    check_mesh,
    check_ordered,
)
from rosa_sklearn.electronic.native._hamiltonian import compute_mean_potential
from rosa_sklearn.electronic.native.terms._hartree import GaussianField

__all__ = [
    "ASSUMED_GAP",
    "ENGINES",
    "LATEST_DEFINITION",
    "MAX_ORBITALS",
    "SETTINGS",
    "SMEARING_WIDTH",
    "TABLES_VERSION",
    "BondValues",
    "EdgeCorrections",
    "GaussianField",
    "OneShotStep",
    "Populations",
    "Settings",
    "SpinStep",
    "build_gamma_centred_mesh",
    "build_simulation_cell",
    "can_polarise",
    "cast_to_single_precision",
    "check_engine",
    "check_mesh",
    "check_ordered",
    "choose_adaptive_mesh_size",
    "choose_mesh_size",
    "compute_bond_values",
    "compute_lowdin_energies",
    "compute_mean_potential",
    "compute_mesh_gap",
    "compute_transitions",
    "find_fermi_level",
    "get_gpaw_versions",
    "get_hubbard_values",
    "get_tabulated_elements",
    "is_magnetic",
    "mask_mesh_rotations",
    "one_shot",
    "run_spin_steps",
    "run_stoner_steps",
    "search_band_edges",
]
