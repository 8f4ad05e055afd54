import numpy as np
import pandas as pd
import polars as pl
import pytest
from ase import Atoms
from ase.build import bulk, molecule
from numpy.testing import assert_allclose, assert_array_equal
from pymatgen.core import Lattice, Structure
from sklearn.compose import make_column_transformer

from rosa_sklearn import (
    BACDFeaturizer,
    ROSAFeaturizer,
    SiteFeaturizer,
    bond_table,
    clear_cache,
    electronic_structure,
    site_table,
)
from rosa_sklearn.featurizers._definition import get_validated_definition
from rosa_sklearn.featurizers.sites import _estimator
from tests.featurizers.samples import SAMPLES, build_shared_site_crystal
from tests.structures.representations import randomize_representation

COLUMN_NAMES = SiteFeaturizer().feature_labels()
SALT = SAMPLES["salt"]


def featurize_all_sites(structure):
    pairs = [(structure, site) for site in range(len(structure))]
    return pd.DataFrame(SiteFeaturizer().transform(pairs), columns=COLUMN_NAMES)


@pytest.fixture
def computed_cells(monkeypatch):
    """Record the cell of each call of `build_site_graph`."""
    cells, build_site_graph = [], _estimator.build_site_graph

    def record_cell(solution, *arguments):
        cells.append(solution.cell)
        return build_site_graph(solution, *arguments)

    monkeypatch.setattr(_estimator, "build_site_graph", record_cell)
    clear_cache()
    return cells


def test_columns_have_distinct_names_and_meanings():
    columns = SiteFeaturizer().describe_columns()
    assert columns["name"].is_unique
    assert not columns.duplicated(["group", "meaning"]).any()


@pytest.mark.parametrize("name", SAMPLES)
def test_rows_are_invariant_to_the_cell_axes_and_atom_order(name):
    atoms = SAMPLES[name].copy()
    atoms.set_tags(range(len(atoms)))
    other = randomize_representation(atoms, seed=1)
    assert_allclose(
        featurize_all_sites(other), featurize_all_sites(atoms).iloc[other.get_tags()], 1e-3, 2e-3
    )


def test_indices_map_into_a_supercell_of_a_boxed_molecule():
    water = molecule("H2O", vacuum=6, pbc=True)
    assert_allclose(
        featurize_all_sites(water.repeat((2, 1, 1)))[3:], featurize_all_sites(water), 1e-3, 2e-3
    )


@pytest.mark.parametrize(
    ("atoms", "labels"),
    [
        (molecule("C6H6"), [0] * 6 + [1] * 6),
        (molecule("CH4"), [0, 1, 1, 1, 1]),
        (SAMPLES["ethanol"], [0, 1, 2, 3, 4, 4, 5, 6, 6]),
        (SAMPLES["rutile"], [0, 0, 1, 1, 1, 1]),
    ],
)
def test_equivalent_atoms_and_no_others_get_equal_rows(atoms, labels):
    rows = featurize_all_sites(atoms).to_numpy()
    differences = abs(rows[:, None] - rows).max(axis=2)
    is_equivalent = np.equal.outer(labels, labels)
    assert differences[is_equivalent].max() < 1e-8
    assert differences[~is_equivalent].min() > 0.1


def test_atoms_that_differ_only_at_long_range_are_not_averaged():
    chain = Atoms("H20", [(2.4 * (n // 2) + 0.8 * (n % 2), 0, 0) for n in range(20)])
    vbm_weights = featurize_all_sites(chain)["state.VBM_share"]
    assert vbm_weights[9] == pytest.approx(vbm_weights[10])
    assert vbm_weights[9] - vbm_weights[7] > 0.005  # the highest state decays towards the ends


def test_rows_are_smooth_across_symmetry_breaking_and_the_bond_cutoff():
    def compute_max_step(build_structure, values):
        rows = np.array(
            [featurize_all_sites(build_structure(value)).to_numpy() for value in values]
        )
        return (abs(np.diff(rows, axis=0)) / (1 + abs(rows).max(axis=0))).max()

    def build_water(stretch):
        return Atoms("OH2", [(0, 0, 0), (0.96 + stretch, 0, 0), (0, 0.96, 0)])

    assert compute_max_step(build_water, np.arange(0, 0.012, 0.001)) < 0.01
    assert compute_max_step(lambda a: bulk("Rb", a=a), np.arange(5.3, 5.6, 0.02)) < 0.1


def test_values_agree_with_the_bond_table_and_the_electronic_structure():
    atoms = SAMPLES["triclinic"]
    rows, reference = featurize_all_sites(atoms), electronic_structure(atoms)
    assert_array_equal(rows["element.number"], atoms.numbers)
    assert_allclose(rows["state.moment"], reference.moments, atol=1e-3)
    assert_allclose(rows["state.relaxed_charge"], reference.charges, atol=1e-3)
    assert rows["state.moment"].max() > 2

    ethanol = SAMPLES["ethanol"]
    bonds = bond_table(ethanol, least_order=0)
    orders = np.bincount(np.r_[bonds["first"], bonds["second"]], np.tile(bonds["order"], 2))
    assert_allclose(featurize_all_sites(ethanol)["bonds.order"], orders, atol=0.01)


def test_site_charges_sum_to_the_total_charge():
    hydroxide = molecule("OH")
    hydroxide.info["charge"] = -1
    assert featurize_all_sites(hydroxide)["state.charge"].sum() == pytest.approx(-1, abs=1e-3)


def test_a_shared_site_has_one_index_and_the_mean_of_its_elements(tmp_path):
    contents = [{"Cu": 0.25, "Zn": 0.75}, "Al"]
    alloy = Structure(Lattice.cubic(2.9), contents, [[0.5, 0.5, 0.5], [0, 0, 0]])
    rows = featurize_all_sites(alloy)
    assert_allclose(rows["element.number"], [29.75, 13])
    copper, zinc = (
        featurize_all_sites(build_shared_site_crystal(symbol)).iloc[0] for symbol in ("Cu", "Zn")
    )
    for name in "bonded.element_number", "geometry.valence":
        assert rows[name][1] == pytest.approx(0.25 * copper[name] + 0.75 * zinc[name])
    assert_allclose(SiteFeaturizer().featurize(alloy.as_dict(), 1), rows.iloc[1], 1e-4, 1e-4)
    assert_allclose(
        featurize_all_sites(build_shared_site_crystal({"Cu": 0.5}))["element.number"], [13, 29]
    )


def test_an_empty_site_keeps_its_index():
    atoms = Atoms("HNaCl", [(1, 1, 1), *SALT.positions], cell=SALT.cell, pbc=True)
    atoms.info["occupancy"] = {"0": {"H": 0.0}}
    assert SiteFeaturizer().featurize(atoms, 2)[0] == 17
    with pytest.raises(ValueError, match="site 0 is empty"):
        SiteFeaturizer().featurize(atoms, 0)


def test_each_structure_is_computed_once(computed_cells, tmp_path):
    featurizer = SiteFeaturizer(memory=tmp_path)
    first = featurizer.transform([(SALT, 0), (SAMPLES["copper"], 0), (SALT.copy(), 1), (SALT, 1)])
    clear_cache()
    assert_array_equal(featurizer.transform([(SALT, 1)]), first[3:])
    assert len(computed_cells) == 2


def test_every_form_of_input_gives_the_same_rows(tmp_path):
    featurizer, expected = SiteFeaturizer(), featurize_all_sites(SALT).to_numpy()[::-1]
    table = pd.DataFrame({"structure": [SALT, SALT], "site": [1.0, 0.0]})
    SALT.write(path := tmp_path / "salt.extxyz")
    files = pl.DataFrame({"file": [str(path)] * 2, "atom": [1, 0]})
    pairs = ((SALT, site) for site in (1, 0))
    for X in table, table[["site", "structure"]], table.to_numpy(), files, pairs:
        assert_allclose(featurizer.fit_transform(X), expected, 1e-4, 1e-4)
    assert_allclose(featurizer.featurize(SALT, 1), expected[0])
    assert_allclose(featurizer.featurize_many([(SALT, 1), (SALT, 0)], pbar=False), expected)
    joined = featurizer.featurize_dataframe(table, ["structure", "site"], pbar=False)
    assert_allclose(joined[COLUMN_NAMES], expected)
    transformer = make_column_transformer((featurizer, [0, 1]), (BACDFeaturizer(), "structure"))
    assert_allclose(transformer.fit_transform(table)[:, : len(COLUMN_NAMES)], expected)


@pytest.mark.parametrize(
    ("index", "cause"),
    [
        (2, "there is no site 2: the indices run from 0 to 1"),
        (-1, "there is no site -1"),
        (0.5, "the site index is 0.5, not an integer"),
        (np.nan, "the site index is nan"),
        (True, "the site index is True"),
        ("Cl", "the site index is 'Cl'"),
    ],
)
def test_a_bad_index_names_its_row_before_any_work(index, cause, computed_cells):
    table = pd.DataFrame({"structure": [SALT] * 2, "site": [0, index]}, ["a", "b"], dtype=object)
    with pytest.raises(ValueError, match=rf"Row 1 \(index 'b', ClNa\): {cause}"):
        SiteFeaturizer().transform(table)
    assert not computed_cells
    assert not SiteFeaturizer().precheck(SALT, index)


def test_a_bad_structure_names_its_row_and_fails_only_its_own_sites():
    pairs = [(SALT, 0), (SALT, 1), (bad := Atoms("N2"), 0), (SALT, 7), (bad, 1), (None, 0)]
    with pytest.raises(ValueError, match=r"Row 2 \(N2\): atoms 0 \(N\) and 1 \(N\) overlap"):
        SiteFeaturizer().transform(pairs[:3])
    with pytest.warns(UserWarning, match=r"(?s)4 of 6.*Row 2.*Row 3.*Row 4.*Row 5"):
        rows = SiteFeaturizer(on_error="nan").transform(pairs)
    assert np.isnan(rows).any(axis=1).tolist() == [False, False, True, True, True, True]


@pytest.mark.parametrize("X", [SALT, [SALT], (SALT, 0), pd.DataFrame({"structure": [SALT]})])
def test_structures_without_indices_are_rejected(X):
    with pytest.raises((TypeError, ValueError), match=r"Pass \(structure, index\) pairs"):
        SiteFeaturizer().transform(X)


def test_site_table_reads_labels_from_arrays_columns_and_dicts():
    atoms, crystal = SALT.copy(), build_shared_site_crystal({"Cu": 0.5, "Zn": 0.5})
    atoms.set_array("shift", np.array([np.nan, 2.0]))
    crystal.add_site_property("shift", [3.0, 4.0])
    lists = [[None, 2.0], None, [3.0, 4.0]]
    structures = pd.Series([atoms, SALT, crystal], ["a", "b", "c"], name="structure")
    table = structures.to_frame().assign(T=[10, 20, 30])
    for result in (
        site_table(table, "shift"),
        site_table(table.assign(shift=lists), ["shift"]),
        site_table(structures, {"shift": lists}),
    ):
        rows = result[["structure_id", "site", "shift"]].to_numpy().tolist()
        assert rows == [["a", 1, 2.0], ["c", 0, 3.0], ["c", 1, 4.0]]
        assert result["structure"][1] is crystal
    assert site_table(table)["T"].tolist() == [10, 10, 20, 20, 30, 30]
    assert site_table(iter([atoms]), "shift")["shift"].tolist() == [2.0]


def test_site_table_rejects_labels_of_the_wrong_length():
    with pytest.raises(ValueError, match=r"Row 1 \(ClNa\): 'q' needs one value for each of its 2"):
        site_table([SALT, SALT], {"q": [[1, 2], [1, 2, 3]]})
    with pytest.raises(ValueError, match="2 structures, but 1 lists"):
        site_table([SALT, SALT], {"q": [[1, 2]]})
    with pytest.raises(ValueError, match="No atom has a value of 'q'"):
        site_table([SALT], "q")


def test_rows_depend_on_the_definition_and_not_on_the_rosa_defaults(monkeypatch):
    pairs = [(SALT, 0), (SALT, 1)]
    expected = SiteFeaturizer(definition=1).transform(pairs)
    clear_cache()
    monkeypatch.setitem(ROSAFeaturizer.__init__.__kwdefaults__, "kpoint_length", 0.0)
    assert_array_equal(SiteFeaturizer(definition=1).transform(pairs), expected)
    keys = {get_validated_definition(SiteFeaturizer(definition=version)).key for version in (1, 2)}
    assert len(keys) == 2


def test_bond_energies_are_negative_in_a_metal_with_semicore_states_except_in_version_1():
    index = COLUMN_NAMES.index("bonds.energy")
    energies = [SiteFeaturizer(definition=v).featurize(bulk("Nb"), 0)[index] for v in (1, 2)]
    assert energies[0] > 0 > energies[1]
