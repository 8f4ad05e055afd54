import numpy as np
import pandas as pd
import pytest
from ase import Atoms
from ase.build import bulk
from ase.neighborlist import neighbor_list
from ase.spacegroup import crystal
from pymatgen.core import Lattice, Structure
from scipy.spatial.transform import Rotation
from scipy.special import erfc

from rosa_sklearn import BACDFeaturizer
from rosa_sklearn.featurizers.bacd._bonds import find_bonds
from rosa_sklearn.featurizers.bacd._sites import _diagonalize_tensors, compute_site_values
from rosa_sklearn.io import to_validated_geometry
from rosa_sklearn.structures import build_neighbour_lists
from tests.featurizers.samples import SAMPLES, build_shared_site_crystal


def compute_row(item, preset="default"):
    featurizer = BACDFeaturizer.from_preset(preset)
    return pd.Series(featurizer.transform([item])[0], featurizer.get_feature_names_out())


@pytest.mark.filterwarnings("ignore:No data available")
@pytest.mark.parametrize("sample", ["triclinic", "rutile", "magnesium", "salt"])
def test_published_columns_match_pymatgen(sample):
    atoms = SAMPLES[sample].repeat((2, 1, 1))
    structure = Structure(atoms.cell, atoms.numbers, atoms.get_scaled_positions())
    row = compute_row(atoms, "paper")
    samples = {"Geo.distance": structure.distance_matrix, "A.number": structure.atomic_numbers}
    for name in row.index[4:88:4].str.removesuffix("_mean"):
        samples[name] = [getattr(element, name[2:]) or 0 for element in structure.species]
    for name, values in samples.items():
        for statistic in np.mean, np.max, np.min, np.std:
            expected = statistic(np.array(values, float))
            # The table is frozen; a later pymatgen may revise a value slightly.
            tolerance = 1e-9 if name == "Geo.distance" else 0.02
            assert row[f"{name}_{statistic.__name__}"] == pytest.approx(expected, rel=tolerance)
    spheres = sum(4 / 3 * np.pi * float(e.average_ionic_radius) ** 3 for e in structure.species)
    assert row["Geo.empty_volume"] == pytest.approx(structure.volume - spheres)
    assert row["Geo.volume_per_atom"] == pytest.approx(structure.volume / len(structure))
    assert row.filter(like="SG.")[lambda flags: flags != 0].to_dict() == {
        f"SG.is_{structure.get_space_group_info()[1]}": 1
    }


def test_aluminium_is_a_metal_only_by_default():
    alloy = build_shared_site_crystal("Fe")
    assert (
        compute_row(alloy, "paper")["A.metal_fraction"],
        compute_row(alloy)["A.metal_mean"],
    ) == (0.5, 1)


@pytest.mark.parametrize(
    ("atoms", "neighbours", "q4", "q6"),
    [
        (bulk("Cu"), 12, 0.19094, 0.57452),
        (bulk("Mg", "hcp", a=3.2, covera=(8 / 3) ** 0.5), 12, 0.09722, 0.48476),
        (SAMPLES["salt"], 6, 0.76376, 0.35355),
        (bulk("Si"), 4, 0.50918, 0.62854),
    ],
)
def test_coordination_and_order_of_textbook_crystals(atoms, neighbours, q4, q6):
    row = compute_row(atoms)
    nearest = atoms.repeat(3).get_distances(0, range(1, 27 * len(atoms)), mic=True).min()
    assert row["Geo.coordination_mean"] == pytest.approx(neighbours, abs=1e-3)
    assert row["Geo.contacts_mean"] == pytest.approx(neighbours, abs=0.5)
    assert row["Geo.nearest_distance_min"] == pytest.approx(nearest)
    assert row["Geo.bond_length_mean"] == pytest.approx(nearest, abs=1e-3)
    assert row[["Geo.q4_mean", "Geo.q6_mean"]].tolist() == pytest.approx([q4**2, q6**2], abs=1e-4)


def test_angle_strain_is_the_mean_over_pairs_of_bonds():
    assert compute_row(bulk("Si"))["Geo.angle_strain_mean"] == pytest.approx(0, abs=1e-5)
    octahedron = (24 * (1 / 3) ** 2 + 6 * (2 / 3) ** 2) / 36
    assert compute_row(SAMPLES["salt"])["Geo.angle_strain_mean"] == pytest.approx(
        octahedron, abs=1e-5
    )


def test_rutile_has_the_valences_of_its_ions():
    row = compute_row(SAMPLES["rutile"])
    assert row["Geo.coordination_cation"] == pytest.approx(6, abs=0.05)
    assert row["Geo.coordination_anion"] == pytest.approx(3, abs=0.1)
    assert row["Geo.valence_cation"] == pytest.approx(4, rel=0.1)
    assert row["Geo.state_usual_mean"] == pytest.approx(0, abs=0.02)
    assert compute_row(bulk("NaO", "rocksalt", a=4.8))["Geo.state_usual_mean"] == pytest.approx(
        -0.5, 1e-3
    )


def test_rock_salt_has_its_madelung_constant():
    row = compute_row(bulk("MgO", "rocksalt", a=4.2))
    constant = -row["Geo.madelung_potential_min"] * 2.1 / (14.3996 * row["Geo.charge_max"])
    assert constant == pytest.approx(1.7476, rel=0.02)


def test_spring_model_approximates_measured_vibrations():
    diamond, salt = compute_row(bulk("C")), compute_row(SAMPLES["salt"])
    assert diamond["Geo.spring_modulus"] * 160.2 == pytest.approx(443, rel=0.3)  # GPa
    assert diamond["T.bond_phonon_max"] == pytest.approx(0.165, rel=0.3)  # the Raman line
    assert salt["T.heat_capacity_mean"] == pytest.approx(2.9, rel=0.1)
    assert salt["T.entropy_mean"] == pytest.approx(4.34, rel=0.3)


@pytest.mark.parametrize(
    ("sample", "number", "order", "atom_count", "angles"),
    [
        ("copper", 225, 48, 1, [60, 60, 60]),
        ("magnesium", 194, 24, 2, [60, 90, 90]),
        ("rutile", 136, 16, 6, [90, 90, 90]),
        ("graphene", 191, 24, 2, [60, 90, 90]),
        ("MoS2", 187, 12, 3, [60, 90, 90]),
        ("ethanol", 1, 1, 9, [90, 90, 90]),
    ],
)
def test_symmetry_columns(sample, number, order, atom_count, angles):
    row = compute_row(SAMPLES[sample])
    assert row[["SG.number", "SG.order", "SG.atoms"]].tolist() == [number, order, atom_count]
    assert row.filter(like="SG.angle").tolist() == pytest.approx(angles)


def test_enantiomorphs_have_the_same_default_row():
    cellpar = [4.37, 4.37, 4.96, 90, 90, 120]
    right = Atoms(crystal("Se", [(0.225, 0, 1 / 3)], spacegroup=152, cellpar=cellpar))
    left = Atoms(right.numbers, -right.positions, cell=right.cell, pbc=True)
    assert compute_row(left).tolist() == pytest.approx(compute_row(right).tolist(), abs=1e-9)
    assert compute_row(right, "paper")["SG.is_152"] == compute_row(left, "paper")["SG.is_154"] == 1


def test_rounded_supercell_has_the_row_of_its_primitive_cell():
    primitive = SAMPLES["triclinic"].copy()
    primitive.rattle(0.05, seed=0)
    supercell = primitive.repeat((6, 1, 3))
    supercell.set_scaled_positions(supercell.get_scaled_positions().round(4))
    np.testing.assert_allclose(compute_row(supercell), compute_row(primitive), rtol=0.01, atol=0.01)
    # Stored models keep the tighter tolerance, which does not find this primitive cell.
    released = BACDFeaturizer(definition=1).set_output(transform="pandas")
    assert released.fit_transform([supercell])["SG.atoms"][0] > len(primitive)


def test_vacancy_in_a_large_cell_keeps_its_point_group():
    assert compute_row(bulk("Cu", cubic=True).repeat(6)[1:])["SG.number"] == 221


def test_nonperiodic_directions_have_their_documented_widths():
    sheet, dimer = SAMPLES["graphene"], Atoms("N2", [(0, 0, 0), (0, 0, 1.1)])
    assert compute_row(sheet)["Geo.volume_per_atom"] == pytest.approx(3 * sheet.cell.area(2) / 2)
    span = (12 * 0.55**2 + 9) ** 0.5
    row = compute_row(dimer)[["Geo.thickness", "Geo.span", "Geo.volume_per_atom", "SG.edge_first"]]
    assert row.tolist() == pytest.approx([3, span, 9 * span / 2, 0])


def test_occupancies_weight_the_statistics():
    alloy = build_shared_site_crystal({"Fe": 0.5, "Ni": 0.25})
    assert compute_row(alloy, "paper")["A.number_mean"] == pytest.approx((13 + 13 + 7) / 1.75)
    row = compute_row(alloy)
    assert row["A.d_electrons_mean"] == pytest.approx((3 + 2) / 1.75)
    assert row["Geo.volume_per_atom"] == pytest.approx(2.9**3 / 1.75)
    assert row["Geo.nearest_distance_min"] == pytest.approx(2.9 * 0.75**0.5)
    assert row["SG.number"] == 221


def test_halves_of_a_split_site_are_not_bonded():
    sites = [[0, 0, 0], [0.5, 0.5, 0.4], [0.5, 0.5, 0.6]]
    split = Structure(Lattice.cubic(4), ["Cl", {"Cu": 0.5}, {"Cu": 0.5}], sites)
    assert compute_row(split)["Geo.nearest_distance_min"] == pytest.approx(3.2)  # not 0.8


def apply_smoothstep(x):
    x = np.clip(x, 0, 1)
    return x * x * (3 - 2 * x)


def build_rattled_salt(lattice_constant):
    atoms = bulk("NaCl", "rocksalt", a=lattice_constant, cubic=True)
    del atoms[0]
    atoms.rattle(0.3, seed=1)
    return atoms


@pytest.mark.parametrize("lattice_constant", [4.0, 5.6, 9.0])
def test_contacts_match_a_product_over_every_third_atom(lattice_constant):
    atoms = build_rattled_salt(lattice_constant)
    geometry = to_validated_geometry(atoms)
    bonds = find_bonds(build_neighbour_lists(geometry, 6.0), geometry.occupancies)
    centres, vectors = neighbor_list("iD", atoms, 6.0)
    for atom, contacts in enumerate(np.split(bonds.contacts, bonds.offsets[1:-1])):
        neighbours = vectors[centres == atom]
        distances, differences = (
            np.linalg.norm(neighbours, axis=1),
            neighbours - neighbours[:, None],
        )  # from j to k
        lengths = np.linalg.norm(differences, axis=2) + np.eye(len(neighbours))
        cosines = (differences * neighbours).sum(axis=2) / (lengths * distances) + np.eye(
            len(neighbours)
        )
        weights = apply_smoothstep(6 - distances)
        expected = weights * (1 - weights * (1 - apply_smoothstep(cosines / 0.42))).prod(axis=1)
        np.testing.assert_allclose(np.sort(contacts), np.sort(expected[expected > 0]), atol=1e-12)


def test_madelung_potential_matches_a_direct_sum():
    atoms = build_rattled_salt(5.6)
    sites = compute_site_values(to_validated_geometry(atoms))
    i, j, d = neighbor_list("ijd", atoms, 6.0)
    terms = sites["charge"][j] * apply_smoothstep(6 - d) * erfc(0.3 * d) / d
    expected = 14.399645 * (np.bincount(i, terms) - 0.6 / np.sqrt(np.pi) * sites["charge"])
    np.testing.assert_allclose(sites["madelung_potential"], expected, atol=1e-12)


def test_isolated_atom_has_no_partner_coordination():
    sites = compute_site_values(
        to_validated_geometry(Atoms("HeN2He", [(0, 0, z) for z in (-9, 0, 1.1, 9)]))
    )
    np.testing.assert_allclose(sites["partner_coordination"], [0, 1, 1, 0], atol=1e-5)


def test_diagonalization_handles_degenerate_eigenvalues():
    rng = np.random.default_rng(0)
    expected = rng.choice([0, 1, 1 + 1e-9, 2.5, 40], (2000, 3))
    rotations = Rotation.from_quat(rng.normal(size=(2000, 4))).as_matrix()
    rotations[:200] = np.eye(3)
    tensors = rotations * expected[:, None] @ rotations.transpose(0, 2, 1)
    entries = tensors[:, [0, 1, 2, 1, 2, 0], [0, 1, 2, 2, 0, 1]].T.copy()
    _diagonalize_tensors(entries)
    np.testing.assert_allclose(np.sort(entries[:3].T), np.sort(expected), atol=1e-12)
