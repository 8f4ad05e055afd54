"""The relaxer against published PBE geometries, physical invariances and a direct EMT scan."""

import io
from functools import partial

import numpy as np
import pandas as pd
import pytest
from ase import Atoms
from ase.build import bulk, graphene, make_supercell, molecule
from ase.calculators.emt import EMT
from ase.spacegroup import crystal
from joblib import parallel_config
from numpy.testing import assert_allclose
from pymatgen.core import IStructure, Lattice, Structure
from pymatgen.io.ase import AseAtomsAdaptor, MSONAtoms
from scipy.optimize import minimize_scalar
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from rosa_sklearn import BACDFeaturizer, StructureRelaxer, clear_cache, load_model, save_model
from rosa_sklearn.io import extract_geometry, to_validated_geometry
from rosa_sklearn.pretrained import _relaxation
from rosa_sklearn.structures import find_symmetry

pytestmark = pytest.mark.filterwarnings("error:StructureRelaxer left")


def relax_structure(structure, **params):
    return StructureRelaxer(**params).transform([structure])[0]


def make_rutile(a=4.4, c=3.15, u=0.325):
    basis = [(0, 0, 0), (u, u, 0)]
    return crystal(["Ti", "O"], basis, spacegroup=136, cellpar=[a, a, c, 90, 90, 90])


def make_triclinic():
    atoms = make_rutile()
    atoms.rattle(0.06, seed=1)
    atoms.set_cell(atoms.cell[:] @ [[1, 0.03, 0], [0, 1, -0.02], [0.01, 0, 1]], scale_atoms=True)
    return atoms


def make_solid_solution(strontium_fraction):
    """Return a distorted rock salt whose cation sites are shared by Ca and Sr."""
    cation = {"Ca": 1 - strontium_fraction, "Sr": strontium_fraction}
    lattice = Lattice([[0, 2.5, 2.6], [2.5, 0, 2.6], [2.5, 2.5, 0]])
    return Structure(lattice, [cation, "O"], [[0, 0, 0], [0.52, 0.5, 0.49]])


@pytest.mark.parametrize(
    ("formula", "structure_type", "pbe_lattice_constant"),
    [
        ("Si", "diamond", 5.469),
        ("Cu", "fcc", 3.63),
        ("NaCl", "rocksalt", 5.69),
        ("MgO", "rocksalt", 4.256),
        ("GaAs", "zincblende", 5.75),
    ],
)
def test_cubic_crystals_reach_the_pbe_lattice_constant(
    formula, structure_type, pbe_lattice_constant
):
    relaxed = relax_structure(bulk(formula, structure_type, a=4.9, cubic=True))
    assert_allclose(relaxed.cell[:], pbe_lattice_constant * np.eye(3), rtol=0.015, atol=1e-5)


def test_rutile_reaches_the_pbe_cell_and_internal_coordinate():
    relaxed = relax_structure(make_rutile())
    assert_allclose(relaxed.cell.lengths(), [4.65, 4.65, 2.97], rtol=0.02)
    assert relaxed.get_scaled_positions()[2, 0] == pytest.approx(0.305, abs=0.005)


def test_a_relaxed_crystal_barely_moves():
    result = StructureRelaxer().relax_structures([make_rutile(), make_rutile(4.65, 2.97, 0.305)])
    assert result.corrections[1] < 0.02 < 0.04 < result.corrections[0]


def test_random_displacements_are_removed():
    atoms = bulk("MgO", "rocksalt", a=4.25, cubic=True)
    expected = atoms.get_scaled_positions()
    atoms.rattle(0.1, seed=0)
    before, after = (
        (structure.get_scaled_positions(wrap=False) - expected).std(axis=0).mean()
        for structure in (atoms, relax_structure(atoms))
    )
    assert after < 0.5 * before


def test_symmetry_and_atom_order_are_kept_and_the_input_is_not_modified():
    atoms = make_rutile()[[2, 0, 3, 4, 1, 5]]
    original, relaxed = atoms.copy(), relax_structure(atoms)
    assert atoms == original
    assert relaxed.numbers.tolist() == atoms.numbers.tolist()
    assert find_symmetry(to_validated_geometry(relaxed), tolerance=1e-5).order == 16


@pytest.mark.parametrize("scale", [0.95, 1.05])
def test_result_does_not_depend_on_the_scale_of_the_input(scale):
    scaled = make_triclinic()
    scaled.set_cell(scale * scaled.cell, scale_atoms=True)
    relaxed, expected = relax_structure(scaled), relax_structure(make_triclinic())
    assert_allclose(relaxed.cell[:], expected.cell[:], atol=1e-4)
    assert_allclose(relaxed.positions, expected.positions, atol=1e-4)


def test_result_does_not_depend_on_the_cell_axes_origin_or_atom_order():
    def rewrite_crystal(atoms):
        atoms = make_supercell(atoms, [[1, 3, 0], [0, 2, 0], [1, 0, 1]], wrap=False)[::-1]
        atoms.rotate(50, (1, 2, 3), rotate_cell=True)
        atoms.set_cell(-atoms.cell[:], scale_atoms=True)  # an inversion
        return atoms

    shifted = rewrite_crystal(make_triclinic())
    shifted.positions += 0.37 * shifted.cell[0]
    relaxed, expected = relax_structure(shifted), rewrite_crystal(relax_structure(make_triclinic()))
    assert_allclose(relaxed.cell[:], expected.cell[:], atol=1e-4)
    assert_allclose(relaxed.positions - 0.37 * relaxed.cell[0], expected.positions, atol=1e-4)


def test_result_is_continuous_where_the_step_count_changes():
    path = [make_rutile(4.65, 2.97, u) for u in np.linspace(0.305, 0.325, 60)]
    result = StructureRelaxer().relax_structures(path)
    assert len(set(result.step_counts)) > 1
    oxygen_positions = np.array([atoms.positions[2] for atoms in result.structures])
    assert abs(np.diff(oxygen_positions, axis=0)).max() < 0.002


def test_shared_sites_interpolate_continuously_between_the_end_members():
    relaxed = StructureRelaxer().transform([make_solid_solution(x) for x in (0, 1e-6, 0.5, 1)])
    pure, trace, half, other = (structure.volume for structure in relaxed)
    assert trace == pytest.approx(pure, rel=1e-5)
    assert_allclose(relaxed[1].cart_coords, relaxed[0].cart_coords, atol=1e-4)
    assert 0.3 < (half - pure) / (other - pure) < 0.7
    assert relaxed[2].species_and_occu == make_solid_solution(0.5).species_and_occu


def test_a_split_site_stays_split_and_does_not_inflate_the_cell():
    lattice = Lattice([[0, 2.5, 2.5], [2.5, 0, 2.5], [2.5, 2.5, 0]])
    species, offset = ["O", {"Ca": 0.5}, {"Ca": 0.5}], np.array([0.03, 0.03, -0.03])
    split = Structure(lattice, species, [[0.5] * 3, offset, -offset])
    relaxed = relax_structure(split)
    assert relaxed.get_distance(1, 2) == pytest.approx(split.get_distance(1, 2), rel=0.1)
    assert relaxed.volume == pytest.approx(relax_structure(make_solid_solution(0)).volume, rel=0.08)


def test_sizes_of_the_correction_follow_their_definitions():
    atoms = make_rutile()
    result = StructureRelaxer().relax_structures([atoms])
    relaxed, row = result.structures[0], result.to_frame().iloc[0]
    log_stretches = np.log(relaxed.cell.lengths() / atoms.cell.lengths())
    moves = (relaxed.get_scaled_positions(False) - atoms.get_scaled_positions(False)) @ atoms.cell
    relative_move = np.sqrt(np.mean(np.sum(moves**2, axis=1))) / (atoms.get_volume() / 6) ** (1 / 3)
    expected = {
        "volume_change": relaxed.get_volume() / atoms.get_volume() - 1,
        "strain": log_stretches.std(),
        "displacement": relative_move * (relaxed.get_volume() / 6) ** (1 / 3),
        "correction": np.sqrt(np.mean(log_stretches**2) + relative_move**2),
    }
    assert row[list(expected)].to_dict() == pytest.approx(expected, rel=1e-4)


def convert_to_jarvis(atoms):
    cell, coords = atoms.cell.tolist(), atoms.get_scaled_positions(wrap=False).tolist()
    return {"lattice_mat": cell, "coords": coords, "elements": [*atoms.symbols], "cartesian": False}


@pytest.mark.parametrize(
    "convert",
    [
        AseAtomsAdaptor.get_structure,
        partial(AseAtomsAdaptor.get_structure, cls=IStructure),
        lambda atoms: AseAtomsAdaptor.get_structure(atoms).as_dict(),
        lambda atoms: MSONAtoms(atoms).as_dict(),
        Atoms.todict,
        convert_to_jarvis,
        extract_geometry,
    ],
)
def test_each_input_type_is_returned_with_the_same_geometry(convert):
    atoms = make_triclinic()
    atoms = Atoms(atoms.numbers, atoms.positions, cell=atoms.cell, pbc=True)
    item = convert(atoms)
    relaxed, expected = relax_structure(item), relax_structure(atoms)
    assert type(relaxed) is type(item)
    if isinstance(item, dict):
        assert item.keys() <= relaxed.keys()
    assert_allclose(extract_geometry(relaxed).cell, expected.cell[:], atol=1e-5)
    assert_allclose(extract_geometry(relaxed).positions, expected.positions, atol=1e-5)


def test_labels_and_site_properties_are_kept():
    structure = make_solid_solution(0.5).add_oxidation_state_by_element({"Ca": 2, "Sr": 2, "O": -2})
    structure.add_site_property("magmom", [1.0, -1.0])
    structure.properties["id"] = "a"
    relaxed = relax_structure(structure)
    assert relaxed.species_and_occu == structure.species_and_occu
    assert (relaxed.site_properties, relaxed.properties) == ({"magmom": [1, -1]}, {"id": "a"})


def test_paths_generators_and_pandas_columns(tmp_path):
    atoms, relaxer = bulk("Si", a=5.0), StructureRelaxer()
    atoms.write(tmp_path / "Si.vasp")
    expected = pytest.approx(relax_structure(atoms).get_volume())
    assert np.linalg.det(extract_geometry(relax_structure(tmp_path / "Si.vasp")).cell) == expected
    assert relaxer.transform(item for item in [atoms])[0].get_volume() == expected
    column = pd.Series([atoms, atoms], index=["a", "b"], name="structure", dtype=object)
    assert relaxer.transform(column)["b"].get_volume() == expected
    assert relaxer.transform(column.to_frame()).loc["b", "structure"].get_volume() == expected


def test_a_pipeline_featurizes_the_relaxed_structures():
    pipeline = clone(make_pipeline(StructureRelaxer(), BACDFeaturizer()))
    small, large = pipeline.fit_transform([bulk("Si", a=5.0), bulk("Si", a=5.8)])
    assert_allclose(small, large, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("structure", "params", "reason"),
    [
        (molecule("H2O"), {}, "molecule"),
        (molecule("H2O", vacuum=8, pbc=True), {}, "molecule"),
        (Atoms(graphene(vacuum=10), pbc=True), {}, "sheet"),
        (Atoms(bulk("Si"), info={"charge": 1}), {}, "net charge"),
        (bulk("AmXe", "rocksalt", a=6), {}, "not trained on Xe, Am"),
        (make_triclinic(), {"max_steps": 1}, "did not converge in 1 steps"),
        (bulk("Cu", a=3.2), {"calculator": EMT(), "max_steps": 2}, "did not converge in 2 steps"),
        (make_solid_solution(0.5), {"calculator": EMT()}, "partial occupancy"),
    ],
)
def test_unsuitable_structures_are_returned_unchanged_and_reported(structure, params, reason):
    with pytest.warns(UserWarning, match=f"(?s)left 1 of 1 .*Row 0 .*{reason}"):
        assert relax_structure(structure, **params) is structure
    row = StructureRelaxer(**params).relax_structures([structure]).to_frame().iloc[0]
    assert not row["relaxed"]
    assert np.isnan(row["correction"])
    assert reason in row["reason"]


def test_invalid_rows_raise_or_pass_through():
    structures = [bulk("Si", a=5.0), Atoms("N2", cell=[3, 3, 3], pbc=True), None]
    with pytest.raises(ValueError, match=r"Row 1 .*overlap"):
        StructureRelaxer().transform(structures)
    result = StructureRelaxer(on_error="nan").relax_structures(structures)
    assert list(result.failures) == list(result.reasons) == [1, 2]
    assert result.structures[1] is structures[1]
    assert result.volume_changes[0] > 0.2


@pytest.mark.parametrize("calculator", [EMT(), EMT])
def test_a_calculator_reaches_the_minimum_of_a_direct_scan(calculator):
    def compute_energy(lattice_constant):
        return EMT().get_potential_energy(bulk("Cu", a=lattice_constant))

    expected = minimize_scalar(compute_energy, bounds=(3.4, 3.8)).x
    atoms = bulk("Cu", a=3.75, cubic=True)
    atoms.rattle(0.05, seed=0)
    relaxed = relax_structure(atoms, calculator=calculator, fmax=0.003)
    assert_allclose(relaxed.cell.lengths(), expected, rtol=1e-3)
    distances = relaxed.get_all_distances(mic=True)[np.triu_indices(4, 1)]
    assert_allclose(distances, expected / np.sqrt(2), rtol=2e-3)
    assert relaxed.calc is None


def test_calculators_with_other_settings_do_not_share_cached_results():
    volumes = {
        relax_structure(bulk("Cu", a=3.75), calculator=EMT(asap_cutoff=flag)).get_volume()
        for flag in (False, True)
    }
    assert len(volumes) == 2


def test_a_calculators_failure_names_the_row_and_a_wrong_type_is_rejected():
    with pytest.raises(ValueError, match=r"Row 1 \(Si2\).*Si"):
        StructureRelaxer(EMT()).transform([bulk("Cu"), bulk("Si")])
    with pytest.raises(TypeError, match="calculator must be an ASE calculator"):
        StructureRelaxer("EMT").transform([bulk("Cu")])


def test_results_are_read_from_the_cache_directory(tmp_path, monkeypatch, empty_cache):
    expected = relax_structure(make_triclinic(), memory=tmp_path)
    clear_cache()
    monkeypatch.setattr(_relaxation, "predict_step", lambda *_: 1 / 0)
    assert relax_structure(make_triclinic(), memory=tmp_path) == expected
    with pytest.raises(ValueError, match="ZeroDivisionError"):
        relax_structure(make_triclinic(), memory=tmp_path, max_steps=39)


@pytest.mark.parametrize("backend", ["loky", "dask"])
def test_workers_give_the_same_results(backend, disabled_cache, request):
    if backend == "dask":
        distributed = pytest.importorskip("distributed")
        client = distributed.Client(processes=False, n_workers=1, dashboard_address=None)
        request.addfinalizer(client.close)
    structures = [make_rutile(), make_triclinic(), bulk("Si")]
    with parallel_config(backend=backend):
        relaxed = StructureRelaxer(n_jobs=2).transform(structures)
    assert relaxed == StructureRelaxer().transform(structures)


def test_a_saved_pipeline_holds_the_weights(tmp_path):
    salts = [bulk(formula, "rocksalt", a=5) for formula in ("LiF", "NaCl", "KBr", "MgO")]
    model = make_pipeline(StructureRelaxer(), BACDFeaturizer(), Ridge()).fit(salts, range(4))
    save_model(model, tmp_path / "relaxing.model")
    loaded = load_model(tmp_path / "relaxing.model")
    assert loaded[0].weights_ == model[0].weights_
    assert_allclose(loaded.predict(salts), model.predict(salts))


def test_a_fitted_relaxer_uses_its_stored_weights():
    relaxer, atoms = StructureRelaxer().fit(), bulk("Si")
    arrays = dict(np.load(io.BytesIO(relaxer.weights_)))
    arrays["output_bias"] = arrays["output_bias"] + np.eye(33)[-1]  # adds 0.05 to log(spacing)
    np.savez(buffer := io.BytesIO(), **arrays)
    relaxer.weights_ = buffer.getvalue()
    ratio = relaxer.transform([atoms])[0].get_volume() / relax_structure(atoms).get_volume()
    assert ratio == pytest.approx(np.exp(0.15), rel=1e-4)

    np.savez(buffer := io.BytesIO(), **arrays | {"node": arrays["node"][:, :, :-1]})
    relaxer.weights_ = buffer.getvalue()
    with pytest.raises(ValueError, match="weights are corrupt"):
        relaxer.transform([atoms])
