"""Sums over each atom's bonds, from which its shape, chemistry and vibration follow."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rosa_sklearn._compile import in_place_kernel
from rosa_sklearn.featurizers._elements import get_element_property, get_single_bond_lengths
from rosa_sklearn.featurizers.bacd._bonds import Bonds
from rosa_sklearn.structures import Geometry

_BOND_SOFTNESS = 0.37  # Å over which a bond's valence falls by e (Brown and Altermatt)

# Each field is a sum of the product that it names. A bond has a length d, a contact c, an order
# n = exp((R − d) / 0.37 Å), a valence s = c n, a force constant k and an electronegativity
# difference dchi. The other factors are fields of `_get_pair_table`.
_SUM_NAMES = (
    *("s", "sd", "sdd", "sn", "c", "cd", "c_mixing", "kdd", "s_radius", "sd_over_radii"),
    *("s_dchi", "s_abs_dchi", "s_dchi2", "s_cation", "s_anion"),
    *("s_same_element", "s_energy", "s_charge"),
    *("ss_cos", "ss_cos2", "ss_cos3", "ss_cos4", "ss_cos6"),  # over ordered pairs of bonds
    *("max_s", "max_k_over_mass"),  # maxima, not sums
)
_SUM_DTYPE = np.dtype([(name, float) for name in _SUM_NAMES])


class BondSums(NamedTuple):
    records: np.ndarray  # for each atom, with the fields `_SUM_NAMES`
    stiffness_tensors: NDArray[np.float64]  # (6, atoms): xx, yy, zz, yz, zx and xy of Σ k û ûᵀ
    valences: NDArray[np.float64]  # for each bond


def compute_bond_sums(geometry: Geometry, bonds: Bonds) -> BondSums:
    atom_count = len(geometry.numbers)
    sums = BondSums(
        np.zeros(atom_count, _SUM_DTYPE), np.zeros((6, atom_count)), np.empty(len(bonds.partners))
    )
    _accumulate_bonds(geometry.numbers, geometry.occupancies, _get_pair_table(), *bonds, *sums)
    return sums


@cache
def _get_pair_table() -> np.ndarray:
    """Return the factors that depend only on the elements, indexed by atom's and partner's Z."""

    def get_pair_values(name: str) -> tuple[NDArray, NDArray]:
        values = get_element_property(name).copy()
        values[0] = 1  # Z = 0 is unused; this avoids a division by 0
        return values[:, None], values

    chi, partner_chi = get_pair_values("electronegativity")
    radius, partner_radius = get_pair_values("covalent_radius")
    dchi, masses = partner_chi - chi, get_pair_values("mass")
    cohesive_energy = get_element_property("cohesive_energy")
    valence = np.maximum(
        get_element_property("usual_cation_state"), -get_element_property("anion_state")
    )
    root_bond_energy = np.sqrt(cohesive_energy / np.maximum(valence, 1))
    # Gordy's rule with a factor for cohesion; the exponents are a rounded fit to bulk moduli.
    strength = np.sqrt(partner_chi) * (cohesive_energy + 0.01) ** 0.2
    densities, potentials = get_pair_values("miedema_density"), get_pair_values("miedema_potential")
    mixing = 9.4 * np.subtract(*densities) ** 2 - np.subtract(*potentials) ** 2
    tables = {
        "length": get_single_bond_lengths(),
        "radius": partner_radius,
        "inverse_radii": 1 / (radius + partner_radius),
        "dchi": dchi,
        # An atom is a cation to the extent that it is bonded to more electronegative atoms.
        "cation_character": np.tanh(dchi / 0.3),
        "same_element": np.equal(*get_pair_values("number")),
        "energy": np.outer(root_bond_energy, root_bond_energy),
        "charge": np.sign(dchi) * -np.expm1(-(dchi**2) / 4),  # Pauling's ionic character
        "mixing": np.where(np.multiply(*densities) > 0, mixing, 0.0),
        "force_constant": 12 * np.outer(strength, strength),
        "inverse_mass": np.add(*masses) / np.multiply(*masses),
    }
    records = np.empty(dchi.shape, [(name, float) for name in tables])
    for name, table in tables.items():
        records[name] = table
    return records


@in_place_kernel
def _accumulate_bonds(
    numbers: np.ndarray,
    occupancies: np.ndarray,
    pair_table: np.ndarray,
    offsets: np.ndarray,
    partners: np.ndarray,
    directions: np.ndarray,
    distances: np.ndarray,
    contacts: np.ndarray,
    records: np.ndarray,
    tensors: np.ndarray,
    valences: np.ndarray,
) -> None:
    """Fill in the last three arrays, which are the fields of `BondSums`."""
    for i in range(len(numbers)):
        total, start = records[i], np.uint64(offsets[i])
        for bond in range(start, np.uint64(offsets[i + 1])):
            j, d, c = partners[bond], distances[bond], contacts[bond]
            x, y, z = directions[bond, 0], directions[bond, 1], directions[bond, 2]
            pair = pair_table[numbers[i], numbers[j]]
            root_order = np.exp((pair.length - d) / (2 * _BOND_SOFTNESS))
            s = valences[bond] = c * root_order * root_order
            k = pair.force_constant * c * root_order / (d * d)
            total.s += s
            total.sd += s * d
            total.sdd += s * d * d
            total.sn += s * root_order * root_order
            total.c += c
            total.cd += c * d
            total.c_mixing += c * pair.mixing
            total.kdd += k * d * d
            total.max_s = max(total.max_s, s / occupancies[j])
            k_over_mass = k / occupancies[j] * pair.inverse_mass
            total.max_k_over_mass = max(total.max_k_over_mass, k_over_mass)
            total.s_radius += s * pair.radius
            total.sd_over_radii += s * d * pair.inverse_radii
            total.s_dchi += s * pair.dchi
            total.s_abs_dchi += s * abs(pair.dchi)
            total.s_dchi2 += s * pair.dchi * pair.dchi
            total.s_cation += s * max(pair.cation_character, 0.0)
            total.s_anion += s * max(-pair.cation_character, 0.0)
            total.s_same_element += s * pair.same_element
            total.s_energy += s * pair.energy
            total.s_charge += s * pair.charge
            tensors[0, i] += k * x * x
            tensors[1, i] += k * y * y
            tensors[2, i] += k * z * z
            tensors[3, i] += k * y * z
            tensors[4, i] += k * z * x
            tensors[5, i] += k * x * y
            cos1 = cos2 = cos3 = cos4 = cos6 = s / 2  # the diagonal term, which is not doubled
            for other in range(start, bond):
                cos = x * directions[other, 0] + y * directions[other, 1] + z * directions[other, 2]
                term, square = valences[other] * cos, cos * cos
                cos1 += term
                cos2 += term * cos
                cos3 += term * square
                cos4 += term * square * cos
                cos6 += term * square * square * cos
            total.ss_cos += 2 * s * cos1
            total.ss_cos2 += 2 * s * cos2
            total.ss_cos3 += 2 * s * cos3
            total.ss_cos4 += 2 * s * cos4
            total.ss_cos6 += 2 * s * cos6
