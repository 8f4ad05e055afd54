import numpy as np
import pandas as pd
import pytest
from ase import Atoms
from ase.build import bulk, molecule, mx2
from ase.collections import dcdft
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from rosa_sklearn import ROSAFeaturizer, one_shot
from rosa_sklearn.io._convert import to_validated_geometry
from rosa_sklearn.structures._standard_cell import build_standard_cell
from tests.structures.representations import convert_to_atoms, randomize_representation

PAPER = ROSAFeaturizer.from_preset("paper")


def compute_table(featurizer, structures):
    return pd.DataFrame(
        featurizer.transform(structures), columns=featurizer.get_feature_names_out()
    )


def test_paper_columns_are_the_centred_levels_and_the_energies_per_atom():
    step = one_shot(bulk("Si"))
    levels = step.eigenvalues[0] - step.fermi_level
    row = compute_table(PAPER, [bulk("Si", cubic=True)]).iloc[0]
    assert len(row) == 109
    np.testing.assert_allclose(row[:100], np.pad(levels, 46, mode="edge"), atol=0.02)
    assert row["VBM.level_1"] == pytest.approx(-row["CBM.level_1"])
    assert row["e.fermi_level"] == pytest.approx(step.fermi_level, abs=0.02)
    for name, energy in step.energies.items():
        assert row[f"e.{name}"] == pytest.approx(energy / 2, abs=0.02)


def test_a_basis_without_empty_levels_gets_an_assumed_one():
    argon = [bulk("Ar", "fcc", a=5.2)]
    assert (compute_table(PAPER, argon).filter(like="CBM") == 5).all(axis=None)
    minimal = compute_table(ROSAFeaturizer(basis="minimal"), argon)
    assert minimal["gap.indirect"].item() == pytest.approx(10)


def test_noble_gas_solids_have_their_pbe_gaps():
    lattice_constants = {"Ne": 4.43, "Ar": 5.26, "Kr": 5.72, "Xe": 6.20}
    solids = [bulk(symbol, "fcc", a=a) for symbol, a in lattice_constants.items()]
    gaps = compute_table(ROSAFeaturizer(), solids)["gap.indirect"]
    np.testing.assert_allclose(gaps, [11.6, 8.7, 7.3, 6.3], atol=0.3)


@pytest.mark.parametrize("preset", ["paper", "default"])
def test_every_element_up_to_plutonium_gives_a_row(preset):
    solids = [Atoms([z], cell=[3.4, 3.5, 3.6], pbc=True) for z in range(1, 95)]
    assert np.isfinite(ROSAFeaturizer.from_preset(preset).transform(solids)).all()


@pytest.mark.parametrize(
    ("rule", "element", "substitute"),
    [
        ("yttrium", "Eu", "Y"),
        ("yttrium", "Tc", "Y"),
        ("twin", "Eu", "Ba"),
        ({"U": "Mo"}, "U", "Mo"),
    ],
)
def test_substitution(rule, element, substitute):
    featurizer = ROSAFeaturizer.from_preset("paper", substitution=rule)
    rows = featurizer.transform([bulk(symbol, "bcc", a=3.9) for symbol in (element, substitute)])
    np.testing.assert_allclose(*rows, atol=1e-3)


MATERIALS = [
    bulk("ZnO", "wurtzite", a=3.25, c=5.2),
    bulk("NiAl", "cesiumchloride", a=2.89),
    bulk("SiC", "zincblende", a=4.36),
    bulk("In"),
    dcdft["Se"],
    dcdft["Ga"],
    mx2("WSe2", kind="1T"),
    mx2("MoS2"),
    molecule("CH3CONH2"),
    molecule("CH3CH2OH"),
]


@pytest.mark.parametrize("preset", ["paper", "default"])
@pytest.mark.parametrize("seed", range(3))
def test_the_same_material_gives_the_same_row(preset, seed):
    featurizer = ROSAFeaturizer.from_preset(preset)
    rows = featurizer.transform(MATERIALS)
    other_rows = featurizer.transform(
        [randomize_representation(atoms, seed) for atoms in MATERIALS]
    )
    iqr = np.subtract(*np.percentile(rows, [75, 25], axis=0))
    assert (abs(other_rows - rows) <= 0.02 * iqr + 1e-4).all()


def test_a_sheet_in_a_periodic_box_is_the_same_sheet():
    boxed = mx2(vacuum=9.0)
    boxed.pbc = True
    np.testing.assert_allclose(*ROSAFeaturizer().transform([boxed, mx2()]), atol=1e-3)


def test_rows_are_continuous_under_a_small_rattle():
    # Primitive cells: a rattled supercell is another crystal, with another k-mesh.
    rattled = [
        convert_to_atoms(build_standard_cell(to_validated_geometry(atoms))) for atoms in MATERIALS
    ]
    for atoms in rattled:
        atoms.rattle(1e-3, seed=0)
    rows, other_rows = (ROSAFeaturizer().transform(group) for group in (MATERIALS, rattled))
    assert (abs(other_rows - rows) <= 0.05 * np.ptp(rows, axis=0) + 0.01).all()


def test_default_columns_show_known_chemistry():
    salt, copper, silicon = bulk("NaCl", "rocksalt", a=5.64), bulk("Cu"), bulk("Si")
    rows = compute_table(ROSAFeaturizer(), [salt, copper, silicon]).set_axis(["NaCl", "Cu", "Si"])
    assert rows.loc["NaCl", "Q.anion"] == pytest.approx(-rows.loc["NaCl", "Q.cation"], abs=1e-3)
    assert rows.loc["NaCl", "Q.anion"] < -0.5
    assert rows.loc["NaCl", "VBM.p_share_0.3"] > 0.9
    assert rows.loc["NaCl", "VBM.number_0.3"] > 16 > rows.loc["NaCl", "CBM.number_0.3"]
    assert rows.loc["NaCl", "gap.charge_shift_0.3"] < 0  # the charges' field opposes the transfer
    assert -3.5 < rows.loc["Cu", "VBM.d_centre"] < -1
    assert rows.loc["Si", "gap.indirect"] < rows.loc["Si", "gap.direct"] - 0.3


def test_a_long_superlattice_has_no_spurious_field():
    def build_superlattice(cells):
        atoms = bulk("GaAs", "zincblende", a=5.65, cubic=True).repeat((1, 1, 2 * cells))
        atoms.symbols[(atoms.symbols == "Ga") & (np.arange(len(atoms)) >= 8 * cells)] = "Al"
        return atoms

    rows = compute_table(
        ROSAFeaturizer(kpoint_length=12.5), [build_superlattice(1), build_superlattice(4)]
    )  # both get 4 × 4 points in the plane
    assert np.ptp(rows["gap.indirect"]) < 0.3  # confinement, but no field
    assert np.ptp(rows["e.free"]) < 0.02


def test_a_metal_has_no_gap_however_coarse_the_mesh():
    rows = compute_table(ROSAFeaturizer(), [bulk("Cs", "bcc", a=6.6), bulk("Mg"), bulk("Cu")])
    assert (rows["gap.indirect"] == 0).all()
    assert (rows["gap.overlap"] > 0).all()


def test_depths_match_the_levels_of_a_molecule():
    water = molecule("H2O")
    levels = one_shot(water, neutral_atoms=True).eigenvalues[0]
    row = compute_table(ROSAFeaturizer(symmetry=False), [water]).iloc[0]
    assert row["gap.indirect"] == pytest.approx(levels[4] - levels[3], abs=1e-3)
    # 0.6 to 1 electron per atom is electrons 1.8 to 3: a sixth in the top level, the rest below.
    assert row["VBM.depth_1"] == pytest.approx(5 / 6 * (levels[3] - levels[2]), abs=1e-3)
    assert row["gap.mean_0.6"] == pytest.approx(row["gap.indirect"])


@pytest.mark.gpaw
def test_the_engines_give_the_same_row():
    salt = [bulk("NaCl", "rocksalt", a=5.64)]
    gpaw_rows = ROSAFeaturizer(engine="gpaw", gpaw_options={"h": 0.12}).transform(salt)
    np.testing.assert_allclose(ROSAFeaturizer().transform(salt), gpaw_rows, atol=0.1, rtol=0.01)


def test_grid_search_over_the_k_point_density():
    metals = [dcdft[symbol] for symbol in ("Al", "Cu", "Ag", "Au", "Pd", "Pt")]
    grid = {"rosafeaturizer__kpoint_length": [0.0, 8.0]}
    search = GridSearchCV(make_pipeline(ROSAFeaturizer(), Ridge()), grid, cv=2)
    scores = search.fit(metals, [78, 141, 90, 139, 169, 249]).cv_results_["mean_test_score"]
    assert np.isfinite(scores).all()
    assert scores[0] != scores[1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"basis": "dzp"}, 'engine="gpaw"'),
        ({"substitution": {"Gd": "Tc"}}, "Cannot substitute"),
        pytest.param(
            {"engine": "gpaw", "gpaw_options": {"mode": "pw"}},
            "populations=False",
            marks=pytest.mark.gpaw,
        ),
    ],
)
def test_invalid_parameters_raise_despite_on_error_nan(settings, message):
    with pytest.raises(ValueError, match=message):
        ROSAFeaturizer(on_error="nan", **settings).transform([bulk("Si")])


def test_a_structure_too_large_for_the_eigensolver_is_rejected():
    atoms = bulk("Ti").repeat(12)
    atoms.rattle(0.05, seed=0)
    with pytest.raises(ValueError, match=r"Ti3456.*orbitals.*limit"):
        ROSAFeaturizer().transform([bulk("Si"), atoms])


@pytest.mark.gpaw
@pytest.mark.parametrize(
    "settings",
    [
        {"gpaw_options": {"xc": "PBEsol"}},
        {"gpaw_options": {"setups": {"Fe": "absent"}}},
        {"basis": "absent"},
    ],
)
def test_settings_that_gpaw_cannot_run_are_an_error_and_not_rows_of_nan(settings):
    with pytest.raises(ValueError, match="GPAW cannot run"):
        ROSAFeaturizer(engine="gpaw", on_error="nan", **settings).transform([bulk("Si")])


@pytest.mark.gpaw
def test_rows_are_not_reused_under_another_gpaw_or_other_data_sets(tmp_path, monkeypatch):
    import gpaw

    def count_cached_definitions():
        rosa = ROSAFeaturizer.from_preset("paper", engine="gpaw", memory=tmp_path / "rows")
        rosa.transform([bulk("Al")])
        return len(list(tmp_path.glob("rows/*/ROSAFeaturizer-*")))

    assert [count_cached_definitions(), count_cached_definitions()] == [1, 1]
    monkeypatch.setattr(gpaw, "__version__", "99.1")
    assert count_cached_definitions() == 2
    monkeypatch.setattr(gpaw, "setup_paths", [*gpaw.setup_paths, tmp_path])
    for count, text in enumerate(["one", "another"], start=3):
        (tmp_path / "Al.own.PBE").write_text(text)
        assert count_cached_definitions() == count
