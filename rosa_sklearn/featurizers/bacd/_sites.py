"""Per-atom descriptors of the local environment: shape, valence, electrostatics and vibration."""

import math
from functools import partial

import numpy as np

from rosa_sklearn._compile import in_place_kernel
from rosa_sklearn.featurizers._elements import find_coexisting_neighbours, get_element_properties
from rosa_sklearn.featurizers.bacd._bond_sums import compute_bond_sums
from rosa_sklearn.featurizers.bacd._bonds import CUTOFF, compute_cutoff_factor, find_bonds
from rosa_sklearn.featurizers.bacd._statistics import ALL_STATISTICS, Quantity
from rosa_sklearn.structures import Geometry, build_standard_cell, cache_on_geometry

_MIN_VALENCE = 1e-6  # an atom with much less is isolated, and its means tend to 0
_MIN_CONTACTS = 1e-3  # the same for means over contacts
_COULOMB_CONSTANT = 14.399645  # eV Å
_EWALD_DAMPING = 0.3  # Å⁻¹; leaves 1% of the Coulomb potential at the cutoff
_UNIT_PHONON_ENERGY = 0.064654  # eV: ħ √(k/m) for k = 1 eV/Å² and m = 1 u
_THERMAL_ENERGY = 0.025852  # eV, at 300 K
_MIN_STIFFNESS = 0.05  # eV/Å²; confines an atom in the directions that stretch no bond
# erf(0.3 d) / d as a series in d², highest power first, which is exact to rounding up to 6 Å.
_ERF_SERIES = (2 * _EWALD_DAMPING / np.sqrt(np.pi)) * np.array(
    [(-(_EWALD_DAMPING**2)) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(23, -1, -1)]
)
_JACOBI_ROTATION_COUNT = 15
_ELEMENT_PROPERTIES = (
    "covalent_radius",
    "mass",
    "anion_state",
    "lowest_cation_state",
    "usual_cation_state",
    "highest_cation_state",
)

_Geo = partial(Quantity, "Geo")
SITE_QUANTITIES = {
    "nearest_distance": _Geo("Å", "Distance to the nearest atom", "mean std min max"),
    "bond_length": _Geo("Å", "An atom's mean bond length", "mean std anion cation"),
    "bond_ratio": _Geo("", "Bond length over covalent radii", "mean std min max anion open_d"),
    "bond_spread": _Geo("Å", "Spread of an atom's bond lengths", "mean max anion cation"),
    "contacts": _Geo("", "Number of unscreened neighbours", "mean min open_d"),
    "contact_length": _Geo("Å", "Mean distance to unscreened neighbours", "mean max"),
    "coordination": _Geo("", "Effective number of bonds", ALL_STATISTICS),
    "partner_coordination": _Geo("", "Coordination of the bonded atoms", "mean cation"),
    "partner_radius": _Geo("Å", "Covalent radius of the bonded atoms", "mean cation"),
    "q1": _Geo("", "Squared Steinhardt order q₁", "mean std max anion cation open_d"),
    "q2": _Geo("", "Squared Steinhardt order q₂", "mean std anion"),
    "q3": _Geo("", "Squared Steinhardt order q₃", "mean std anion open_d"),
    "q4": _Geo("", "Squared Steinhardt order q₄", "mean anion cation"),
    "q6": _Geo("", "Squared Steinhardt order q₆", "mean cation open_d"),
    "angle_strain": _Geo("", "(cos θ + 1/3)² of bond angles", "mean std max anion cation open_d"),
    "valence": _Geo("", "Bond-valence sum", "mean std anion cation open_d"),
    "valence_excess": _Geo("", "Bond-valence sum less the usual oxidation state", ALL_STATISTICS),
    "valence_used": _Geo(
        "", "Bond-valence sum over the greatest valence", "mean std min anion cation open_d"
    ),
    "strongest_bond": _Geo("", "Valence of an atom's strongest bond", "mean std max"),
    "repulsion": _Geo("", "ln(1 + Σ s²) of the bond valences s", "mean std"),
    "polarity": _Geo("", "Electronegativity of bonded atoms less its own", "min max open_d"),
    "ionicity": _Geo("", "Electronegativity difference of bonds", "mean min max anion open_d"),
    "like_bonds": _Geo("", "Share of bonds to the same element", "mean std"),
    "ionic_energy": _Geo("eV", "Pauling's ionic energy Σ s Δχ²", "mean max cation open_d"),
    "bond_energy": _Geo("eV", "Bond valences times cohesive energy per bond", "mean std min anion"),
    "alloy_energy": _Geo("V²", "Miedema's mixing term of the contacts", "mean cation"),
    "state_lowest": _Geo("e", "Formal charge, cations in their lowest state", "mean"),
    "state_usual": _Geo("e", "Formal charge, cations in their usual state", "mean"),
    "state_highest": _Geo("e", "Formal charge, cations in their highest state", "mean"),
    "charge": _Geo("e", "Charge from the bonds' ionic character", "std min max"),
    "madelung_potential": _Geo("V", "Damped Madelung potential", "mean std min max anion cation"),
    "madelung_energy": _Geo("eV", "Damped Madelung energy", "mean std cation open_d"),
    "stiffness": _Geo("eV/Å²", "Sum of the bonds' force constants", "mean std min max anion"),
    "log_softest": _Geo("", "ln of the softest direction's stiffness in eV/Å²", "mean min cation"),
    "stretch_energy": _Geo("eV", "Σ k d² over an atom's bonds", "mean"),
    "ionic_polarisability": _Geo("Å³", "Charge squared over stiffness", "mean"),
    "log_phonon": Quantity("T", "", "Mean ln of the Einstein ħω in eV", "mean std min max"),
    "top_phonon": Quantity("T", "eV", "Highest Einstein ħω", "max"),
    "bond_phonon": Quantity("T", "eV", "Highest ħ√(k/μ) of an atom's bonds", "mean max anion"),
    "entropy": Quantity("T", "kB", "Einstein entropy at 300 K", "mean"),
    "heat_capacity": Quantity("T", "kB", "Einstein heat capacity at 300 K", "mean"),
}
_SITE_DTYPE = np.dtype([(name, float) for name in SITE_QUANTITIES])


@cache_on_geometry
def compute_standard_site_values(geometry: Geometry, translation_tolerance: float) -> np.ndarray:
    """Return `compute_site_values` of the standard cell, which BACD and the graphs share."""
    return compute_site_values(build_standard_cell(geometry, tolerance=translation_tolerance))


def compute_site_values(geometry: Geometry) -> np.ndarray:
    """Return a record for each atom, whose fields are the `SITE_QUANTITIES`."""
    neighbours = find_coexisting_neighbours(geometry, CUTOFF, both_ways=True)
    bonds = find_bonds(neighbours, geometry.occupancies)
    sums, tensors, valences = compute_bond_sums(geometry, bonds)
    properties = get_element_properties(*_ELEMENT_PROPERTIES).take(geometry.numbers, axis=1)
    sites = np.empty(len(sums), _SITE_DTYPE)
    _fill_shape(sums, properties[0], bonds.offsets, bonds.partners, valences, sites)
    _fill_chemistry(sums, properties[2:], sites)
    _diagonalize_tensors(tensors)
    _fill_vibration(sums, tensors, properties[1], sites)
    images, offsets, image_indices, squared_distances = neighbours
    image_charges = (sites["charge"] * geometry.occupancies).take(images.atom_indices)
    scratch = np.empty(len(image_indices))
    _fill_electrostatics(offsets, image_indices, squared_distances, image_charges, scratch, sites)
    return sites


@in_place_kernel
def _fill_shape(
    sums: np.ndarray,
    radii: np.ndarray,
    bond_offsets: np.ndarray,
    partners: np.ndarray,
    valences: np.ndarray,
    sites: np.ndarray,
) -> None:
    """Fill in the bond lengths, coordination numbers and angular order parameters."""
    for i in range(len(sites)):
        total, site = sums[i], sites[i]
        scale = 1 / (total.s + _MIN_VALENCE)  # turns a sum weighted by valence into a mean
        # An isolated atom is given one bond at the cutoff, so that its lengths are long, not 0.
        padding = _MIN_VALENCE * CUTOFF * scale
        length = site.bond_length = total.sd * scale + padding
        variance = (total.sdd - length * (2 * total.sd - length * total.s)) * scale
        site.bond_spread = np.sqrt(variance + 1e-4) - 1e-2  # smooths the square root at 0
        site.bond_ratio = total.sd_over_radii * scale + padding / (2 * radii[i])
        site.contacts = total.c
        site.contact_length = (total.cd + _MIN_CONTACTS * CUTOFF) / (total.c + _MIN_CONTACTS)
        site.partner_radius = total.s_radius * scale

        # With the bond weights w = s × scale, mₙ = Σ Σ w w′ cosⁿ θ and qₗ² = Σ Σ w w′ Pₗ(cos θ).
        square = scale * scale
        m0, m1, m2 = total.s * total.s * square, total.ss_cos * square, total.ss_cos2 * square
        m3, m4, m6 = total.ss_cos3 * square, total.ss_cos4 * square, total.ss_cos6 * square
        site.q1 = m1
        site.q2 = (3 * m2 - m0) / 2
        site.q3 = (5 * m3 - 3 * m1) / 2
        site.q4 = (35 * m4 - 30 * m2 + 3 * m0) / 8
        site.q6 = (231 * m6 - 315 * m4 + 105 * m2 - 5 * m0) / 16
        # Σ w², in a form in which the entries of a shared site count as one neighbour.
        diagonal = total.sn * square
        site.coordination = m0 / (diagonal + 1e-9)
        # (cos θ + 1/3)², without each bond's angle with itself.
        site.angle_strain = m2 + 2 / 3 * m1 + m0 / 9 - 16 / 9 * diagonal
    for i in range(len(sites)):
        weighted_sum = 0.0
        for bond in range(bond_offsets[i], bond_offsets[i + 1]):
            weighted_sum += valences[bond] * sites[partners[bond]].coordination
        sites[i].partner_coordination = weighted_sum / (sums[i].s + _MIN_VALENCE)


@in_place_kernel
def _fill_chemistry(sums: np.ndarray, oxidation_states: np.ndarray, sites: np.ndarray) -> None:
    """Fill in the valences, polarities, bond energies and charges."""
    for i in range(len(sites)):
        total, site = sums[i], sites[i]
        anion, lowest = oxidation_states[0, i], oxidation_states[1, i]
        usual, highest = oxidation_states[2, i], oxidation_states[3, i]
        scale = 1 / (total.s + _MIN_VALENCE)
        cation_weight, anion_weight = total.s_cation * scale, total.s_anion * scale
        anion_charge = anion_weight * anion
        site.valence = total.s
        site.valence_excess = (
            (cation_weight + anion_weight) * total.s - cation_weight * usual + anion_charge
        )
        site.valence_used = total.s / max(highest, -anion, 1.0)
        site.strongest_bond = total.max_s
        site.repulsion = math.log1p(total.sn)
        site.polarity = total.s_dchi * scale
        site.ionicity = total.s_abs_dchi * scale
        site.like_bonds = total.s_same_element * scale
        site.ionic_energy = total.s_dchi2
        site.bond_energy = total.s_energy
        site.alloy_energy = total.c_mixing / (total.c + _MIN_CONTACTS)
        site.state_lowest = cation_weight * lowest + anion_charge
        site.state_usual = cation_weight * usual + anion_charge
        site.state_highest = cation_weight * highest + anion_charge
        site.charge = total.s_charge


@in_place_kernel
def _fill_vibration(
    sums: np.ndarray, principal_stiffnesses: np.ndarray, masses: np.ndarray, sites: np.ndarray
) -> None:
    """Treat bonds as springs, and each atom as an Einstein oscillator among fixed neighbours."""
    for i in range(len(sites)):
        total, site = sums[i], sites[i]
        trace = compliance = entropy = heat_capacity = max_phonon = 0.0
        min_stiffness, phonon_product = 1e300, 1.0
        for mode in range(3):
            trace += principal_stiffnesses[mode, i]
            stiffness = principal_stiffnesses[mode, i] + _MIN_STIFFNESS
            phonon = _UNIT_PHONON_ENERGY * np.sqrt(stiffness / masses[i])
            x = min(phonon / _THERMAL_ENERGY, 100.0)
            occupation = 1 / math.expm1(x)
            energy = x * occupation  # in kT
            entropy += energy + math.log1p(occupation)
            heat_capacity += energy * (energy + x)
            compliance += 1 / stiffness
            phonon_product *= phonon
            min_stiffness, max_phonon = min(min_stiffness, stiffness), max(max_phonon, phonon)
        site.stiffness = trace
        site.log_softest = math.log(min_stiffness)
        site.stretch_energy = total.kdd
        squared_charge = total.s_charge * total.s_charge
        site.ionic_polarisability = _COULOMB_CONSTANT / 3 * squared_charge * compliance
        site.log_phonon = math.log(phonon_product) / 3
        site.top_phonon = max_phonon
        site.bond_phonon = _UNIT_PHONON_ENERGY * np.sqrt(total.max_k_over_mass)
        site.entropy = entropy
        site.heat_capacity = heat_capacity


@in_place_kernel
def _diagonalize_tensors(tensors: np.ndarray) -> None:
    """Replace the first three rows (xx, yy, zz, yz, zx, xy) with the tensors' eigenvalues.

    Jacobi rotations vectorized over the tensors are many times faster than a LAPACK call for each.
    """
    xx, yy, zz, yz, zx, xy = tensors[0], tensors[1], tensors[2], tensors[3], tensors[4], tensors[5]
    for _ in range(_JACOBI_ROTATION_COUNT):
        for i in range(len(xx)):
            # Zero xy, and cycle the axes so that the next rotation zeroes another element.
            delta = (yy[i] - xx[i]) / 2
            coupling = xy[i] if abs(xy[i]) > 1e-30 else 0.0
            denominator = abs(delta) + np.sqrt(delta * delta + coupling * coupling) + 1e-300
            tangent = coupling / math.copysign(denominator, delta)
            cosine = 1 / np.sqrt(1 + tangent * tangent)
            xx[i], yy[i], zz[i] = yy[i] + tangent * coupling, zz[i], xx[i] - tangent * coupling
            xy[i], yz[i], zx[i] = (
                cosine * (yz[i] + tangent * zx[i]),
                cosine * (zx[i] - tangent * yz[i]),
                0.0,
            )


@in_place_kernel
def _fill_electrostatics(
    offsets: np.ndarray,
    image_indices: np.ndarray,
    squared_distances: np.ndarray,
    image_charges: np.ndarray,
    interactions: np.ndarray,
    sites: np.ndarray,
) -> None:
    """Fill in the real-space and self terms of an Ewald sum, and the nearest distances.

    `interactions` is scratch space for each neighbour's erfc(0.3 d) / d.
    """
    for n in range(len(squared_distances)):
        distance, erf_over_distance = np.sqrt(squared_distances[n]), 0.0
        for power in range(len(_ERF_SERIES)):
            erf_over_distance = erf_over_distance * squared_distances[n] + _ERF_SERIES[power]
        interactions[n] = compute_cutoff_factor(distance) * (1 / distance - erf_over_distance)
    for i in range(len(sites)):
        site = sites[i]
        min_square, potential = CUTOFF * CUTOFF, 0.0
        for n in range(np.uint64(offsets[i]), np.uint64(offsets[i + 1])):
            min_square = min(min_square, squared_distances[n])
            potential += interactions[n] * image_charges[np.uint64(image_indices[n])]
        site.nearest_distance = np.sqrt(min_square)
        site.madelung_potential = _COULOMB_CONSTANT * (potential - _ERF_SERIES[-1] * site.charge)
        site.madelung_energy = site.madelung_potential * site.charge / 2
