"""Spin, the extended basis, positive shares and the valence of f elements."""

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, molecule
from numpy.testing import assert_allclose, assert_array_equal
from pymatgen.core import Structure
from pymatgen.io.ase import AseAtomsAdaptor

from rosa_sklearn import ROSAFeaturizer
from tests.structures.representations import randomize_representation

NIO = bulk("NiO", "rocksalt", a=4.17)


def compute_table(structures, **settings):
    return ROSAFeaturizer(**settings).set_output(transform="pandas").transform(structures)


def test_spin_gives_oxides_their_gap_and_their_ions_moments():
    rows = compute_table([NIO, bulk("MnO", "rocksalt", a=4.45)], spin=True)
    assert (rows["gap.indirect"] == 0).all()
    assert (rows["M.gap"] > 0.3).all()
    assert_allclose(2 * rows["M.moment"], [2, 5], atol=0.03)  # d⁸ and d⁵


def test_metals_have_their_measured_moments():
    rows = compute_table([bulk(symbol) for symbol in ("Fe", "Co", "Cu", "Ti")], spin=True)
    assert_allclose(rows["M.moment"], [2.2, 1.7, 0, 0], atol=0.25)


def test_an_ion_has_the_moment_of_its_own_electrons():
    ions = [Atoms("Mn", info={"charge": 2}), Atoms("Cr", info={"charge": 1})]
    assert_allclose(compute_table(ions, spin=True)["M.moment"], 5, atol=0.05)


def test_spin_only_adds_columns_and_without_a_magnetic_element_the_gap_is_the_plain_one():
    structures = [bulk("Si"), bulk("Al"), molecule("H2O"), Atoms("Ne"), NIO]
    plain, rows = compute_table(structures, spin=False), compute_table(structures)
    assert_array_equal(rows[plain.columns], plain)
    assert_allclose(rows["M.gap"][:-1], plain["gap.indirect"][:-1])
    assert not rows["M.moment"][:-1].any()


def test_spin_has_no_effect_without_populations():
    assert_array_equal(
        *(compute_table([NIO], spin=spin, populations=False) for spin in (False, True))
    )


def test_a_pure_metal_has_no_charges_at_all():
    assert (
        not compute_table([bulk("Fe"), bulk("Mg")])
        .filter(regex="Q.(anion|rms|transfer)")
        .any(axis=None)
    )


def build_ordered_nio(*signs):
    atoms = NIO.repeat((len(signs), 1, 1))
    atoms.set_initial_magnetic_moments(np.outer(signs, [1.7, 0.2]).ravel())
    return atoms


def test_magnetic_orders_differ_only_with_spin_given():
    orders = [
        build_ordered_nio(1, 1),
        build_ordered_nio(1, -1),
        build_ordered_nio(-1, -1),
        build_ordered_nio(-1, 1, -1, 1),
    ]
    orders += [AseAtomsAdaptor.get_structure(orders[1])]
    ignored = compute_table(orders, spin=True, kpoint_length=7).to_numpy()
    assert_allclose(ignored, ignored[[0] * 5], atol=1e-3)
    given = compute_table(orders, spin="given", kpoint_length=7)
    assert_allclose(given.iloc[[0, 2]], ignored[:2], atol=1e-3)
    assert_allclose(given.iloc[[3, 4]], given.iloc[[1, 1]], atol=1e-2)
    ferro, antiferro = given.iloc[0], given.iloc[1]
    assert antiferro["M.moment"] < 0.01
    assert antiferro["M.largest_moment"] == pytest.approx(1.7, abs=0.2)
    assert antiferro["M.gap"] > ferro["M.gap"] + 0.5


def test_cached_rows_depend_on_the_magnetic_order_only_with_spin_given(tmp_path):
    for spin, count in (False, 1), ("given", 2):
        directory = tmp_path / str(spin)
        rows = compute_table(
            [build_ordered_nio(1, 1), build_ordered_nio(1, -1)],
            spin=spin,
            kpoint_length=0,
            memory=directory,
        )
        stored = sum(path.stat().st_size for path in directory.rglob("*.rows"))
        assert stored // (8 * rows.shape[1]) == count


def test_uranium_does_not_get_the_hubbard_u_of_its_substitute():
    uranium, tungsten = compute_table([bulk(f"{s}O2", "fluorite", a=5.4) for s in "UW"], spin=True)[
        "M.gap"
    ]
    assert uranium != pytest.approx(tungsten, abs=0.2)


@pytest.mark.parametrize("seed", range(2))
def test_no_setting_makes_the_row_depend_on_the_cell_setting(seed):
    atoms = bulk("FeO", "wurtzite", a=3.3, c=5.3)
    atoms.symbols[0] = "Ca"
    settings = {"spin": True, "basis": "extended", "positive_shares": True, "kpoint_length": 7}
    assert_allclose(
        *compute_table([atoms, randomize_representation(atoms, seed)], **settings).to_numpy(),
        atol=5e-3,
    )


def test_a_trace_dopant_preserves_a_magnets_row():
    pure, doped = (
        Structure(NIO.cell[:], [{"Ni": 1 - x, "Li": x}, "O"], NIO.get_scaled_positions())
        for x in (0, 1e-6)
    )
    assert_allclose(*compute_table([pure, doped], spin=True, kpoint_length=7).to_numpy(), atol=2e-3)


def test_the_extended_basis_gives_the_alkaline_earths_empty_bands():
    structures = [bulk("Ca"), bulk("Sr"), bulk("Ba"), bulk("SrO", "rocksalt", a=5.16), bulk("Si")]
    minimal, extended = (
        compute_table(structures, basis=b, kpoint_length=20) for b in ("minimal", "extended")
    )
    assert_allclose(minimal["gap.indirect"][:3], 10)
    assert (extended["gap.indirect"][:3] < 0.5).all()
    assert extended["CBM.depth_1.5"][3] < minimal["CBM.depth_1.5"][3] / 2
    assert_array_equal(minimal.iloc[4], extended.iloc[4])


def test_positive_shares_keep_centres_and_characters_in_range():
    structures = [bulk("Cr", "bcc", a=a) for a in (2.5, 2.7, 2.88)] + [bulk("Ir"), bulk("Si")]

    def is_in_range(rows):
        shares, full, empty = (
            rows.filter(regex=r) for r in ("_share", "VBM.*centre", "CBM.*centre")
        )
        return shares.ge(0).all(axis=None) and np.max(full) < 0.3 and np.min(empty) > -0.3

    plain, positive = compute_table(structures, positive_shares=False), compute_table(structures)
    assert not is_in_range(plain)
    assert is_in_range(positive)
    assert_allclose(positive.iloc[-1], plain.iloc[-1], atol=0.1)


@pytest.mark.parametrize(
    ("structure", "substitute"),
    [
        (bulk("PrO2", "fluorite", a=5.4), "Ce"),
        (bulk("UO2", "fluorite", a=5.47), "Hf"),
        (bulk("UN", "rocksalt", a=4.89), "W"),
        (bulk("YbO", "rocksalt", a=4.87), "Ca"),
        (bulk("Eu"), "Ba"),
    ],
)
def test_an_f_element_takes_the_valence_of_its_environment(structure, substitute):
    step = ROSAFeaturizer(substitution="valence").one_shot(structure)
    expected = ROSAFeaturizer(substitution={structure.symbols[0]: substitute}).one_shot(structure)
    assert_array_equal(step.eigenvalues, expected.eigenvalues)


def test_a_changed_valence_is_recorded():
    rows = compute_table([bulk("PrO2", "fluorite", a=5.4), bulk("Si")], substitution="valence")
    assert_allclose(rows["Q.f_released"], [1 / 3, 0])
    assert_allclose(rows["gap.twin"], [0, rows["gap.indirect"][1]])


def test_ceria_is_an_insulator():
    ceria = [bulk("CeO2", "fluorite", a=5.41)]
    assert compute_table(ceria, substitution="twin")["gap.indirect"].item() == 0
    assert compute_table(ceria)["gap.indirect"].item() > 1
