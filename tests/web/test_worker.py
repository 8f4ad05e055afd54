from unittest.mock import Mock

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, molecule
from pymatgen.core import Lattice, Structure

from rosa_sklearn import SymmetryFunctionFeaturizer
from rosa_sklearn.io import to_validated_geometry
from rosa_sklearn.web import Settings, _worker
from rosa_sklearn.web._structure_data import (
    build_viewer_data,
    compute_electronic_data,
    format_formula,
)
from tests.web.samples import WATER, make_rutile
from tools.make_fixtures import make_rock_salt

ALLOY = Structure(Lattice.cubic(2.87), [{"Fe": 0.75, "Ni": 0.25}] * 2, [[0] * 3, [0.5] * 3])


def make_chain(symbols):
    atoms = Atoms(symbols)
    atoms.positions[:, 0] = 1.5 * np.arange(len(atoms))
    return atoms


@pytest.mark.parametrize(
    ("structure", "cell_formula", "reduced_formula"),
    [
        (molecule("C6H6"), "C6H6", "C6H6"),
        (molecule("C5H5N"), "C5H5N", "C5H5N"),
        (molecule("NH3"), "NH3", "NH3"),
        (molecule("H2O2"), "H2O2", "H2O2"),
        (make_chain("H10C10Fe"), "FeC10H10", "FeC10H10"),
        (make_chain("O4PFeLi"), "LiFePO4", "LiFePO4"),
        (make_rutile(), "Ti2O4", "TiO2"),
        (bulk("Si"), "Si2", "Si"),
        (ALLOY, "Fe1.5Ni0.5", "Fe0.75Ni0.25"),
        (make_chain("F2Og"), "OgF2", "OgF2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_formulas_follow_chemical_conventions(structure, cell_formula, reduced_formula):
    geometry = to_validated_geometry(structure)
    assert (format_formula(geometry), format_formula(geometry, reduced=True)) == (
        cell_formula,
        reduced_formula,
    )


def test_charges_and_moments_follow_the_input_atom_order():
    atoms = make_rock_salt("MnO", 4.45).repeat((2, 1, 1))[[1, 0, 2, 3]]
    electronic_data = {
        key: np.array(values)
        for key, values in compute_electronic_data(to_validated_geometry(atoms)).items()
    }
    assert np.sign(electronic_data["charges"]).tolist() == [-1, 1, 1, -1]
    assert electronic_data["moments"].round().tolist() == [0, 5, 5, 0]
    up, down = electronic_data["density_of_states"][:, electronic_data["energies"] < 0]
    assert np.trapezoid(up - down, dx=np.diff(electronic_data["energies"])[0]) == pytest.approx(
        10 / 4, abs=0.1
    )


def test_each_element_of_a_shared_site_has_a_separate_moment():
    viewer_data, electronic_data = (
        build_viewer_data(to_validated_geometry(ALLOY)),
        compute_electronic_data(to_validated_geometry(ALLOY)),
    )
    moments = {
        atom["element"]: electronic_data["moments"][atom["index"]] for atom in viewer_data["atoms"]
    }
    assert moments["Fe"] > 1.5 > abs(moments["Ni"])


def test_a_worker_reads_an_invalid_model_file_once(tmp_path, monkeypatch):
    (path := tmp_path / "a.model").write_text("no model")
    opened, open_model = [], _worker.open_model
    monkeypatch.setattr(_worker, "open_model", lambda p: opened.append(p) or open_model(p))
    for name in "_models", "_settings", "exit_with_parent", "tqdm":
        monkeypatch.setattr(_worker, name, Mock(), raising=False)
    _worker.start_worker([_worker.ModelFile("a", path, path)], Settings(0.9, 9, 999, 9, 1), path)
    with pytest.raises(ValueError, match="not a rosa-sklearn model file"):
        _worker.describe_models()
    assert opened == [path]


@pytest.mark.usefixtures("empty_cache")
def test_models_share_one_featurization(salts, tmp_path, monkeypatch):
    files = [_worker.ModelFile(name, path, path) for name, path in salts.model_paths.items()]
    monkeypatch.setattr(_worker, "_settings", Settings(0.9, 9, 999, 9, 1), raising=False)
    monkeypatch.setattr(_worker, "_models", _worker.load_models(files), raising=False)
    (path := tmp_path / "a.xyz").write_bytes(WATER)
    [entry] = _worker.list_structures(path, path.name, False)["structures"]
    payload = _worker.GeometryPayload(**entry["geometry"])

    computed, compute = [], SymmetryFunctionFeaturizer.compute_row
    monkeypatch.setattr(
        SymmetryFunctionFeaturizer, "compute_row", lambda *a: computed.append(a) or compute(*a)
    )
    [row] = _worker.assess_structures([payload], {})
    _worker.explain_structure(payload, {}, 0)
    assert (len(row["results"]), len(computed)) == (3, 1)
