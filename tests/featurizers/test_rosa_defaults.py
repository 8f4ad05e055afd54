"""Results that a coarse mesh, a symmetric start or d-only magnetism would get wrong."""

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, graphene, molecule
from ase.spacegroup import crystal
from numpy.testing import assert_allclose
from pymatgen.core import Molecule

from rosa_sklearn import ROSAFeaturizer, one_shot
from rosa_sklearn.electronic import compute_mesh_gap, search_band_edges
from tests.structures.representations import randomize_representation


def compute_table(structures, **parameters):
    return ROSAFeaturizer(**parameters).set_output(transform="pandas").transform(structures)


def build_rock_salt(formula, a):
    return bulk(formula, "rocksalt", a=a)


def build_barium_strontium_titanate(strontium_eighths):
    basis, a = [(0, 0, 0), (0.5, 0.5, 0.5), (0.5, 0.5, 0)], 4.03 - 0.09 * strontium_eighths / 8
    atoms = Atoms(crystal(["Ba", "Ti", "O"], basis, spacegroup=221, cellpar=a).repeat(2), info={})
    atoms.symbols[np.flatnonzero(atoms.symbols == "Ba")[:strontium_eighths]] = "Sr"
    return atoms


def test_metals_with_small_fermi_surfaces_have_no_gap():
    metals = [bulk(symbol) for symbol in ("Be", "Bi", "Ca", "Yb", "Sr", "Ba")]
    gaps = compute_table([*metals, build_rock_salt("UN", 4.89)])[["gap.indirect", "M.gap"]]
    assert gaps.to_numpy().max() < 0.1


@pytest.mark.parametrize(
    ("atoms", "mesh_size"), [(bulk("Ca"), (3, 3, 3)), (bulk("Be"), (5, 5, 4))], ids=["Ca", "Be"]
)
def test_the_edge_search_finds_crossings_between_mesh_points(atoms, mesh_size):
    step = one_shot(atoms, mesh_size, "extended", neutral_atoms=True)
    assert compute_mesh_gap(step) > 0.8
    assert compute_mesh_gap(step) - search_band_edges(step).gap < 0.1


def test_the_edge_search_preserves_a_real_gap():
    silicon = bulk("Si")
    coarse, dense = (one_shot(silicon, [n] * 3, neutral_atoms=True) for n in (5, 16))
    assert 1 < compute_mesh_gap(dense) < compute_mesh_gap(coarse) - 0.1
    refined_gap = compute_mesh_gap(coarse) - search_band_edges(coarse).gap
    assert refined_gap == pytest.approx(compute_mesh_gap(dense), abs=0.05)


def test_graphene_has_no_gap_and_no_moment():
    row = compute_table([graphene(vacuum=8)]).iloc[0]
    assert row["M.gap"] < 0.15
    assert row["M.largest_moment"] == 0


def test_nickel_has_its_measured_moment():
    assert 0.55 < compute_table([bulk("Ni")])["M.moment"].item() < 0.75


def test_gaps_are_smooth_along_a_series_whose_primitive_cell_changes():
    rows = compute_table([build_barium_strontium_titanate(eighths) for eighths in (0, 2, 4, 8)])
    assert rows[["gap.indirect", "M.gap"]].diff().abs().max().max() < 0.12


def test_a_supercell_with_rounded_coordinates_gives_the_primitive_row():
    primitive = bulk("ZnO", "wurtzite", a=3.25, c=5.2, u=0.3817)
    supercell = primitive.repeat((7, 1, 3))
    supercell.set_scaled_positions(supercell.get_scaled_positions().round(4))
    assert_allclose(*compute_table([supercell, primitive]).filter(like="gap").values, atol=0.02)


@pytest.mark.parametrize(("formula", "a", "moment"), [("CoO", 4.26, 3), ("FeO", 4.33, 4)])
def test_degenerate_d_orbitals_order_and_open_a_stable_gap(formula, a, moment):
    perfect = build_rock_salt(formula, a)
    rattled = perfect.copy()
    rattled.rattle(1e-3, seed=0)
    rows = compute_table([perfect, rattled, randomize_representation(perfect, seed=0)])
    assert rows["M.gap"].min() > 0.3
    assert np.ptp(rows["M.gap"]) < 0.05
    assert_allclose(2 * rows["M.moment"], moment, atol=0.05)


def test_a_rattle_does_not_start_charge_oscillations_between_equivalent_atoms():
    fractions = [(0, 0, 0), (0.5, 0.5, 0.5), (0.5, 0.5, 0), (0.5, 0, 0.5), (0, 0.5, 0.5)]
    perfect = Atoms("GeCMn3", scaled_positions=fractions, cell=[3.81] * 3, pbc=True)
    structures = [perfect.copy() for _ in range(4)]
    for seed, atoms in enumerate(structures[1:]):
        atoms.rattle(1e-3, seed=seed)
    moments = compute_table(structures)["M.largest_moment"]
    assert moments.min() > 0.5
    assert np.ptp(moments) < 0.03


def test_open_shell_molecules_have_their_moments():
    structures = [molecule("O2"), molecule("CH3"), Atoms("N"), molecule("N2"), molecule("C6H6")]
    rows = compute_table(structures)
    assert_allclose(rows["M.moment"] * list(map(len, structures)), [2, 1, 3, 0, 0], atol=0.01)
    assert rows["M.gap"].min() > 1


def test_f_shells_have_the_moments_of_hunds_rule():
    fluorites = [bulk(formula, "fluorite", a=5.44) for formula in ("UO2", "CeO2")]
    salts = [build_rock_salt("EuO", 5.14), build_rock_salt("ErN", 4.84)]
    rows = compute_table([bulk("Gd"), bulk("Yb"), *salts, *fluorites])
    assert_allclose(rows["M.largest_moment"], [7, 0, 7, 3, 2, 0], atol=0.01)


def test_trivalent_ytterbium_has_the_metallic_bands_of_pbe_and_reports_its_valence():
    nitride = [build_rock_salt("YbN", 4.8)]
    row, twin_row = (compute_table(nitride, substitution=s).iloc[0] for s in ("valence", "twin"))
    gaps = twin_row.filter(regex="^gap")
    assert_allclose(row[gaps.index], gaps)
    assert row["Q.f_released"] == 0.5
    assert row["gap.f_released"] > 1
    assert row["M.largest_moment"] == 1  # 4f¹³


def test_given_spins_order_the_f_moments():
    atoms = build_rock_salt("EuO", 5.14).repeat((2, 1, 1))
    atoms.set_initial_magnetic_moments([7, 0, -7, 0])
    row = compute_table([atoms], spin="given").iloc[0]
    assert_allclose(row[["M.moment", "M.largest_moment"]], [0, 7])


@pytest.mark.parametrize(("symbols", "multiplicity"), [(["C", "O"], 3), (["Fe", "O"], 7)])
def test_a_given_multiplicity_fixes_the_moment(symbols, multiplicity):
    positions = [(0, 0, 0), (0, 0, 1.4)]
    structures = [Molecule(symbols, positions, spin_multiplicity=m) for m in (None, multiplicity)]
    free, fixed = 2 * compute_table(structures, spin="given")["M.moment"]
    assert fixed == pytest.approx(multiplicity - 1, abs=0.01)
    assert abs(fixed - free) > 1
    assert_allclose(2 * compute_table(structures)["M.moment"], free, atol=1e-3)


def test_an_impossible_multiplicity_is_rejected():
    hydrogen = Molecule(["H", "H"], [(0, 0, 0), (0, 0, 0.74)], spin_multiplicity=5)
    with pytest.raises(ValueError, match="spin_multiplicity=5 is impossible"):
        compute_table([hydrogen], spin="given")


def test_definition_1_keeps_its_results():
    rows = compute_table([bulk("Be"), bulk("Ni"), bulk("Ar"), bulk("Gd")], definition=1)
    assert_allclose(rows["M.gap"], [1.44, 0, 10, 0], atol=0.01)
    assert_allclose(rows["M.moment"], [0, 1.03, 0, 0], atol=0.01)
