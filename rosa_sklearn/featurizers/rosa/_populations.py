"""ROSA's columns from Mulliken's analysis: charges, band-edge character and band shapes."""

import numpy as np

from rosa_sklearn.featurizers._base import Column
from rosa_sklearn.featurizers._elements import get_element_property
from rosa_sklearn.featurizers.rosa._projections import (
    EDGE_DEPTHS,
    FERMI_WIDTHS,
    RESPONSE_SCALES,
    Electrostatics,
    ProjectedStates,
)

_REGULARIZER = 0.02  # states added to a denominator, so that an absent shell gives 0

_CHARGE_COLUMNS = [
    Column("Q", "mean_size", "e", "mean size of the Mulliken charges"),
    Column("Q", "rms", "e", "root mean square of the charges"),
    Column("Q", "min", "e", "most negative charge"),
    Column("Q", "max", "e", "most positive charge"),
    Column("Q", "anion", "e", "mean charge of the most electronegative element"),
    Column("Q", "cation", "e", "mean charge of the least electronegative element"),
    Column("Q", "spread", "e", "deviation of the charges from their element's mean"),
    Column("Q", "transfer", "e", "mean of charge times electronegativity"),
    Column("Q", "coulomb", "eV/atom", "electrostatic energy of the charges, as wide Gaussians"),
    Column(
        "Q", "anion_potential", "eV", "their shift of the most electronegative element's levels"
    ),
    Column("Q", "cation_potential", "eV", "their shift of the least electronegative one's levels"),
    *(
        Column("Q", f"{l}_gain", "e/atom", f"{l} electrons gained over the free atoms")
        for l in "spd"
    ),
]
_EDGE_QUANTITIES = [
    *((f"{l}_share", "1", f"{l} share") for l in "spd"),
    ("electronegativity", "1", "mean electronegativity"),
    ("number", "1", "mean atomic number"),
    ("charge", "e", "mean Mulliken charge"),
    ("potential", "eV", "shift by the Mulliken charges' potential"),
    ("spread", "1", "participation ratio over the atoms"),
]
_EDGE_COLUMNS = [
    *(
        Column(
            group,
            f"{name}_{depth:g}",
            unit,
            f"{meaning} of the states within {depth:g} eV of the edge",
        )
        for depth in EDGE_DEPTHS
        for group in ("VBM", "CBM")
        for name, unit, meaning in _EDGE_QUANTITIES
    ),
    *(
        Column("gap", f"{name}_{depth:g}", unit, f"{meaning}, within {depth:g} eV of each")
        for depth in EDGE_DEPTHS
        for name, unit, meaning in [
            ("shared_atoms", "1", "how far the two band edges lie on the same atoms"),
            ("charge_shift", "eV", "how far the charges' potential moves the band edges apart"),
        ]
    ),
]
_BAND_COLUMNS = [
    *(
        Column(
            group, f"{l}_{name}", "eV", f"{name} of the {state} {l} states, from the Fermi level"
        )
        for group, state in (("VBM", "occupied"), ("CBM", "empty"))
        for name in ("centre", "width")
        for l in "spd"
    ),
    *(
        Column(
            "DOS", f"{name}_{width:g}", unit, f"{meaning}, within {width:g} eV of the Fermi level"
        )
        for width in FERMI_WIDTHS
        for name, unit, meaning in [
            ("d", "1/eV/atom", "density of d states"),
            ("largest_site", "1/eV", "largest density of states on one atom"),
            ("d_electrons", "e", "d electrons on the atoms that hold the states"),
        ]
    ),
    *(
        Column(
            "DOS",
            f"response_{scale:g}",
            "1/atom",
            f"on-site excitations, weighted by exp(−ΔE / {scale:g} eV)",
        )
        for scale in RESPONSE_SCALES
    ),
    *(
        Column("e", f"mixing_{name}", "eV", f"{name} over atoms of on-site less band energy")
        for name in ("mean", "min", "max", "std")
    ),
]
POPULATION_COLUMNS = _CHARGE_COLUMNS + _EDGE_COLUMNS + _BAND_COLUMNS


def compute_population_values(
    states: ProjectedStates, electrostatics: Electrostatics, numbers: np.ndarray
) -> np.ndarray:
    """Return `POPULATION_COLUMNS`. `numbers` are the real elements, not their substitutes."""
    charges, shifts, energy = electrostatics
    atom_count, electronegativity = len(numbers), get_element_property("electronegativity")[numbers]
    species_means = np.bincount(numbers, charges)[numbers] / np.bincount(numbers)[numbers]
    # How far hybridization lowers an atom's electrons below the energies of its orbitals.
    mixing = (states.on_site_energies - states.band_energies).sum(axis=1)
    # One reduction serves several columns: each has an overhead that exceeds its work.
    quantities = np.array(
        [charges, mixing, charges - species_means, abs(charges), charges * electronegativity]
    )
    means = quantities.sum(axis=1) / atom_count
    deviations = np.sqrt(np.square(quantities - means[:, None]).sum(axis=1) / atom_count)
    minima, maxima = quantities.min(axis=1), quantities.max(axis=1)
    ions = np.equal(electronegativity, [[electronegativity.max()], [electronegativity.min()]])
    ions = ions / ions.sum(axis=1, keepdims=True)  # averages over the anions, then the cations
    return np.concatenate(
        [
            [means[3], deviations[0], minima[0], maxima[0], *(ions @ charges), deviations[2]],
            [means[4], energy / atom_count, *(ions @ shifts)],
            (states.electrons - states.free_electrons).sum(axis=0) / atom_count,
            *_compute_edge_values(states, np.array([electronegativity, numbers, charges, shifts])),
            *_compute_band_values(states),
            [means[1], minima[1], maxima[1], deviations[1]],
        ],
        axis=None,
    )


def _compute_edge_values(states: ProjectedStates, atom_quantities: np.ndarray) -> list[np.ndarray]:
    edges = states.edges / states.edges.sum(axis=(1, 2), keepdims=True)
    on_atoms = edges.sum(axis=2)
    participation = 1 / (on_atoms.shape[1] * np.vecdot(on_atoms, on_atoms))
    means = on_atoms @ atom_quantities.T
    shared = np.minimum(on_atoms[::2], on_atoms[1::2]).sum(axis=1)
    return [
        np.concatenate([edges.sum(axis=1), means, participation[:, None]], axis=1),
        np.array([shared, means[1::2, -1] - means[::2, -1]]).T,
    ]


def _compute_band_values(states: ProjectedStates) -> list[np.ndarray]:
    atom_count = len(states.free_electrons)
    counts, first_moments, second_moments = states.compute_band_moments().swapaxes(0, 1)
    counts = np.maximum(counts, 0) + _REGULARIZER
    centres = first_moments / counts
    widths = np.sqrt(np.maximum(second_moments / counts - centres**2, 0))

    on_atoms = states.densities.sum(axis=2)
    totals = on_atoms.sum(axis=1) + _REGULARIZER * atom_count
    d_densities = states.densities[:, :, 2].sum(axis=1) / atom_count
    d_electrons = on_atoms @ states.electrons[:, 2] / totals
    excited = states.excitations.sum(axis=2)
    return [
        np.concatenate([centres, widths], axis=1),
        np.array([d_densities, on_atoms.max(axis=1), d_electrons]).T,
        np.vecdot(excited[::2], excited[1::2]) / atom_count,
    ]
