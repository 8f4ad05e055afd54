"""The frozen settings of each definition version.

One number selects the definition of the descriptors, the site rows and the graphs. Cache keys and
model files record it, so a released row of `SETTINGS` must never change: a change of values is a
new version, and a new field defaults to the behaviour of version 1.
"""

from dataclasses import dataclass
from types import MappingProxyType

from rosa_sklearn.structures import ROUNDED_TRANSLATION_TOLERANCE, TRANSLATION_TOLERANCE


@dataclass(frozen=True)
class Settings:
    """Everything that a definition version fixes."""

    # The step for sites, bonds and densities of states. `ROSAFeaturizer` has these as parameters.
    kpoint_length: float = 11.0  # Å
    neutral_atoms: bool = True
    substitution: str = "valence"
    spin: bool = True
    symmetry: bool = True
    basis: str = "extended"

    translation_tolerance: float = TRANSLATION_TOLERANCE  # Å, in the search for the primitive cell
    extended_basis: str = "extended"  # the basis that basis="extended" selects
    point_group: bool = False  # symmetry=True uses every operation, and not only inversion
    symmetry_tolerance: float = 5e-3  # Å, for the point group
    adaptive_mesh: bool = False  # see `choose_adaptive_mesh_size`
    band_edge_search: bool = False  # between the mesh points
    stable_spin_iteration: bool = False  # a submesh with the lattice symmetry, and Newton damping
    orbital_ordering: bool = False  # the spin steps split partly filled, degenerate d orbitals
    sp_magnetism: bool = False  # Stoner exchange for the s and p electrons
    localized_f_shells: bool = False  # Hund's-rule moments, and the rules for their valence
    lowdin_bond_energies: bool = False  # in the site rows; see `compute_lowdin_energies`
    graph_components: bool = False  # a graph record marks each ordered cell's nodes


SETTINGS = MappingProxyType(
    {
        1: Settings(),
        2: Settings(
            translation_tolerance=ROUNDED_TRANSLATION_TOLERANCE,
            extended_basis="extended_noble",
            point_group=True,
            adaptive_mesh=True,
            band_edge_search=True,
            stable_spin_iteration=True,
            orbital_ordering=True,
            sp_magnetism=True,
            localized_f_shells=True,
            lowdin_bond_energies=True,
            graph_components=True,
        ),
    }
)
LATEST_DEFINITION = max(SETTINGS)
