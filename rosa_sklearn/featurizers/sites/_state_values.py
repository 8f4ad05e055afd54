"""Each atom's electronic state, from Mulliken's analysis of the DFT step."""

import numpy as np

from rosa_sklearn._compile import in_place_kernel
from rosa_sklearn._vector_math import exp
from rosa_sklearn.featurizers._base import Column
from rosa_sklearn.featurizers.rosa._calculation import Solution
from rosa_sklearn.featurizers.rosa._levels import evaluate_gaussian

_DOS_CENTRES = np.array([-6.0, -3.5, -1.5, 0.0, 1.5, 3.5, 6.0])  # eV from the Fermi level
_DOS_WIDTHS = np.array([1.5, 1.0, 0.8, 0.3, 0.8, 1.0, 1.5])  # eV
_VALENCE_RANGE = 12.0  # eV; damps the semicore levels and the highest empty ones
# States added to denominators, so that a shell that an atom lacks gives 0.
_SHELL_EPSILON, _BAND_EPSILON = 0.02, 0.1

_STATE_QUANTITIES = [
    ("charge", "e", "Mulliken charge"),
    ("potential", "eV", "shift of the levels by all the Mulliken charges"),
    ("moment", "μB", "magnetic moment, from a ferromagnetic start"),
    ("relaxed_charge", "e", "Mulliken charge after the steps with spin, if there are any"),
    *(
        (f"{l}_{name}", unit, meaning.format(l))
        for name, unit, meaning in [
            ("gain", "e", "{} electrons gained over the free atom"),
            ("energy", "eV", "on-site energy of the valence {} orbitals, from the Fermi level"),
            ("mixing", "eV", "on-site less band energy of the {} electrons"),
            ("full", "e", "{} electrons in the valence bands"),
            ("empty", "e", "electrons that the empty {} states can hold"),
            ("full_centre", "eV", "centre of the full {} states, from the Fermi level"),
            ("empty_centre", "eV", "centre of the empty {} states, from the Fermi level"),
        ]
        for l in "spd"
    ),
    ("full_width", "eV", "width of the full states"),
    ("empty_width", "eV", "width of the empty states"),
    *(
        (f"{edge}_{name}", "", f"share of the states {where} the {edge}, over the mean atom's")
        for name, where in [("share", "at"), ("wide_share", "near")]
        for edge in ("VBM", "CBM")
    ),
    *(
        (f"DOS_{centre:g}", "1/eV", f"density of states around {centre:g} eV from the Fermi level")
        for centre in _DOS_CENTRES
    ),
    ("low_response", "", "on-site excitations, weighted towards the lowest"),
    ("response", "", "on-site excitations, weighted more evenly"),
]
STATE_COLUMNS = [Column("state", *quantity) for quantity in _STATE_QUANTITIES]
_GAIN, _ENERGY, _MIXING, _COUNTS, _CENTRES, _WIDTHS, _EDGES, _DOS, _RESPONSES = (
    [column.label for column in STATE_COLUMNS].index(label)
    for label in (
        *("s_gain", "s_energy", "s_mixing", "s_full", "s_full_centre"),
        *("full_width", "VBM_share", "DOS_-6", "low_response"),
    )
)


def compute_state_values(solution: Solution) -> np.ndarray:
    """Return a row of `STATE_COLUMNS` for each atom."""
    step, states = solution.step, solution.projected_states
    assert step.populations is not None
    values = np.zeros((len(solution.cell.numbers), len(STATE_COLUMNS)))
    values[:, 0], values[:, 1], _ = solution.electrostatics
    values[:, 2], values[:, 3] = solution.moments, solution.relaxed_charges
    values[:, _GAIN:_ENERGY] = states.electrons - states.free_electrons
    values[:, _MIXING:_COUNTS] = states.on_site_energies - states.band_energies

    orbital_energies = step.populations.site_energies - step.fermi_level
    orbital_moments = np.empty((6, len(orbital_energies)))
    _fill_moment_weights(orbital_energies, np.ones(len(orbital_energies)), orbital_moments)
    values[:, _ENERGY:_MIXING] = states.sum_by_shell(orbital_moments[2]) / (
        states.sum_by_shell(orbital_moments[0]) + _SHELL_EPSILON
    )

    level_weights = np.empty((6 + len(_DOS_CENTRES), len(states.levels)))
    _fill_moment_weights(states.levels, states.occupations[0], level_weights)
    level_weights[6:] = evaluate_gaussian(
        states.levels - _DOS_CENTRES[:, None], _DOS_WIDTHS[:, None]
    )
    _fill_band_values(
        states.project_levels(level_weights), states.edges, states.excitations, values
    )
    return values


@in_place_kernel
def _fill_moment_weights(energies: np.ndarray, occupations: np.ndarray, out: np.ndarray) -> None:
    """Store energyⁿ in the valence range: of electrons in row 2n, and of holes in row 2n + 1."""
    for i in range(len(energies)):
        weight = exp(-min((energies[i] / _VALENCE_RANGE) ** 4, 50.0))
        for n in range(3):
            out[2 * n, i] = weight * occupations[i]
            out[2 * n + 1, i] = weight * (1 - occupations[i])
            weight *= energies[i]


@in_place_kernel
def _fill_band_values(
    sums: np.ndarray, edges: np.ndarray, excitations: np.ndarray, values: np.ndarray
) -> None:
    """Fill in the columns from `_COUNTS` on. The inputs are indexed [row, atom, s, p or d]."""
    for atom in range(len(values)):
        row = values[atom]
        for band in range(2):  # occupied, then empty
            total = _BAND_EPSILON
            for l in range(3):
                count = max(sums[band, atom, l], 0.0)
                centre = sums[2 + band, atom, l] / (count + _BAND_EPSILON)
                row[_COUNTS + 3 * band + l] = count
                # Mulliken weights can be negative, and could then put a band centre anywhere.
                row[_CENTRES + 3 * band + l] = min(max(centre, -_VALENCE_RANGE), _VALENCE_RANGE)
                total += count
            mean = _sum_shells(sums, 2 + band, atom) / total
            variance = _sum_shells(sums, 4 + band, atom) / total - mean**2
            # The offset keeps the derivative of the root finite.
            row[_WIDTHS + band] = np.sqrt(max(variance, 0.0) + 0.01)
        for n in range(len(sums) - 6):
            row[_DOS + n] = _sum_shells(sums, 6 + n, atom)
        for n in range(len(excitations) // 2):
            electrons = _sum_shells(excitations, 2 * n, atom)
            row[_RESPONSES + n] = electrons * _sum_shells(excitations, 2 * n + 1, atom)
    for n in range(len(edges)):
        mean = 0.0
        for atom in range(len(values)):
            mean += _sum_shells(edges, n, atom) / len(values)
        for atom in range(len(values)):
            values[atom, _EDGES + n] = _sum_shells(edges, n, atom) / mean


@in_place_kernel
def _sum_shells(array: np.ndarray, row: int, atom: int) -> float:
    return array[row, atom, 0] + array[row, atom, 1] + array[row, atom, 2]
