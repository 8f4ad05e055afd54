"""An atom's descriptors: its own values, sums over its bonds, and means over its neighbours."""

from collections.abc import Iterable

import numpy as np

from rosa_sklearn.featurizers._base import Column
from rosa_sklearn.featurizers.sites._atom_values import ATOM_COLUMNS, FINGERPRINT_INDICES
from rosa_sklearn.featurizers.sites._graph import SiteGraph
from rosa_sklearn.graphs import build_equivalence_weights

_VALENCE_DECAY_LENGTH = 0.37  # Å over which a bond's valence falls by a factor of e
_SHELL_RADII = (1.5, 2.0, 2.5, 3.0, 3.5)  # Å
_SHELL_WIDTH = 0.4  # Å
_ELECTRONEGATIVITY_WIDTH = 0.5  # of the Gaussian that measures the similarity of two elements
_EPSILON = 1e-3  # added to sums of weights, so that an isolated atom's means go smoothly to 0

_BOND_COLUMNS = [
    Column("bonds", "count", "", "number of near neighbours"),
    Column("bonds", "energy", "eV", "sum of the bonds' energies, negative where they bind"),
    Column("bonds", "population", "e", "sum of the bonds' overlap populations"),
    Column("bonds", "order", "", "sum of the bonds' orders"),
    Column("bonds", "energy_norm", "eV", "root of the sum of the squared energies"),
    Column("bonds", "order_norm", "", "root of the sum of the squared orders"),
    Column("bonds", "strongest_energy", "eV", "size of the largest energies, as a 6-norm"),
    Column("bonds", "highest_order", "", "size of the largest orders, as a 6-norm"),
    Column("bonds", "like_count", "", "number of neighbours of like electronegativity"),
    Column("bonds", "like_energy", "eV", "energy of the bonds to them"),
    Column("bonds", "like_population", "e", "overlap population of the bonds to them"),
    Column("bonds", "like_order", "", "order of the bonds to them"),
    Column("bonds", "like_nearness", "", "Σ exp(−d / Å) over them"),
    Column("bonds", "repulsion", "eV", "sum of the positive energies"),
    Column("bonds", "length", "Å", "mean length, weighted by the squared order"),
    Column("bonds", "stretch", "Å", "mean excess over a single bond's length, weighted likewise"),
]
_SHELL_COLUMNS = [
    Column("shells", f"{like}_{r:g}", "", f"neighbours of {like} electronegativity around {r:g} Å")
    for r in _SHELL_RADII
    for like in ("like", "unlike")
]
_LOCAL_COLUMNS = ATOM_COLUMNS + _BOND_COLUMNS


def _get_column_indices(names: str) -> list[int]:
    """Return the indices in `_LOCAL_COLUMNS` of the whitespace-separated `names`."""
    return [[column.name for column in _LOCAL_COLUMNS].index(name) for name in names.split()]


def _define_pooled_columns(group: str, indices: Iterable[int], meaning: str) -> list[Column]:
    columns = [_LOCAL_COLUMNS[index] for index in indices]
    return [Column(group, f"{c.group}_{c.label}", c.unit, meaning.format(c.name)) for c in columns]


_ELECTRONEGATIVITY_INDEX, _CHARGE_INDEX = _get_column_indices(
    "element.electronegativity state.charge"
)
_NEARBY_INDICES = _get_column_indices(
    "element.electronegativity element.covalent_radius element.cohesive_energy geometry.valence "
    "geometry.valence_excess geometry.coordination geometry.madelung_potential "
    "geometry.bond_energy state.charge state.potential state.VBM_wide_share state.CBM_share "
    "state.CBM_wide_share state.s_empty_centre state.d_empty_centre state.p_full_centre "
    "state.DOS_1.5 state.DOS_3.5 bonds.energy bonds.order"
)
# The next two groups measure what the neighbours would lose if the atom were removed. An atom's
# "share" in a neighbour is the fraction of that neighbour's bond valence that their bonds supply.
_SHARE_INDICES = _get_column_indices(
    "state.charge element.cohesive_energy element.electronegativity bonds.energy "
    "geometry.valence_excess state.CBM_wide_share state.DOS_1.5 state.DOS_3.5 "
    "element.usual_cation_state"
)
_VALENCE_INDICES = _get_column_indices(
    "element.electronegativity element.ionisation_energy state.s_empty_centre state.d_empty_centre"
)
_SHARE_COLUMNS = [
    Column("share", "valence", "", "sum of the atom's shares in its neighbours' bond valence"),
    Column("share", "valence_squared", "", "sum of the squared shares in bond valence"),
    Column("share", "order", "", "sum of its shares in its neighbours' squared bond orders"),
    Column("share", "order_squared", "", "sum of the squared shares in squared bond orders"),
    Column("share", "field", "e/Å", "sum of the neighbours' charges over their distances"),
    *_define_pooled_columns(
        "share", _SHARE_INDICES, "sum of the neighbours' {}, each times the atom's share in it"
    ),
    *_define_pooled_columns(
        "valence", _VALENCE_INDICES, "sum of the neighbours' {}, each times the bond's valence"
    ),
]
SITE_COLUMNS = [
    *_LOCAL_COLUMNS,
    *_SHELL_COLUMNS,
    *_SHARE_COLUMNS,
    *_define_pooled_columns(
        "bonded", range(len(_LOCAL_COLUMNS)), "mean of the neighbours' {}, weighted by bond valence"
    ),
    *_define_pooled_columns("nearby", _NEARBY_INDICES, "mean of all the near neighbours' {}"),
]


def compute_site_rows(site_graph: SiteGraph) -> np.ndarray:
    """Return a row of `SITE_COLUMNS` for each atom."""
    graph = site_graph.neighbours
    electronegativities = site_graph.atom_values[:, _ELECTRONEGATIVITY_INDEX]
    differences = electronegativities[graph.first] - electronegativities[graph.second]
    similarities = np.exp(-np.square(differences / _ELECTRONEGATIVITY_WIDTH))
    valences = np.exp(-site_graph.stretches / _VALENCE_DECAY_LENGTH)

    local_values = np.hstack([site_graph.atom_values, _sum_bonds(site_graph, similarities)])
    shell_weights = [np.exp(-np.square((graph.lengths - r) / _SHELL_WIDTH)) for r in _SHELL_RADII]
    shell_counts = np.column_stack(
        [
            graph.sum_at_nodes(weights * factors)
            for weights in shell_weights
            for factors in (similarities, 1 - similarities)
        ]
    )
    rows = np.hstack(
        [
            local_values,
            shell_counts,
            _compute_share_values(site_graph, local_values, valences),
            graph.build_averaging_matrix(valences) @ local_values,
            graph.build_averaging_matrix() @ local_values[:, _NEARBY_INDICES],
        ]
    )
    local_features = np.hstack([local_values[:, FINGERPRINT_INDICES], shell_counts])
    return build_equivalence_weights(graph, local_features) @ rows


def _sum_bonds(site_graph: SiteGraph, similarities: np.ndarray) -> np.ndarray:
    """Return a row of `_BOND_COLUMNS` for each atom."""
    graph, (energies, populations, orders, _) = site_graph.neighbours, site_graph.bonds
    additive_values = 1.0, energies, populations, orders

    def compute_norm(values: np.ndarray, power: int) -> np.ndarray:
        # With the weights inside the power, the root cannot amplify a bond near the cutoff.
        return graph.sum_at_nodes(graph.weights ** (power - 1) * values**power) ** (1 / power)

    def average_by_order(values: np.ndarray) -> np.ndarray:
        return graph.sum_at_nodes(orders**2 * values) / (graph.sum_at_nodes(orders**2) + _EPSILON)

    return np.column_stack(
        [
            *(graph.sum_at_nodes(values) for values in additive_values),
            *(compute_norm(values, power) for power in (2, 6) for values in (energies, orders)),
            *(graph.sum_at_nodes(similarities * values) for values in additive_values),
            graph.sum_at_nodes(similarities * np.exp(-graph.lengths)),
            graph.sum_at_nodes(np.maximum(energies, 0)),
            average_by_order(graph.lengths),
            average_by_order(site_graph.stretches),
        ]
    )


def _compute_share_values(
    site_graph: SiteGraph, local_values: np.ndarray, valences: np.ndarray
) -> np.ndarray:
    """Return a row of `_SHARE_COLUMNS` for each atom."""
    graph = site_graph.neighbours

    def build_share_matrix(strengths: np.ndarray, power: int) -> np.ndarray:
        totals = graph.sum_at_nodes(strengths) + _EPSILON
        return graph.build_adjacency_matrix(strengths**power) / totals**power

    return np.column_stack(
        [
            *(
                build_share_matrix(strengths, power).sum(axis=1)
                for strengths in (valences, site_graph.bonds.orders**2)
                for power in (1, 2)
            ),
            graph.build_adjacency_matrix(1 / graph.lengths) @ local_values[:, _CHARGE_INDEX],
            build_share_matrix(valences, 1) @ local_values[:, _SHARE_INDICES],
            graph.build_adjacency_matrix(valences) @ local_values[:, _VALENCE_INDICES],
        ]
    )
