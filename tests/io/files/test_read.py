import bz2
import gzip
import json
import lzma
import os
import sys

import ase.io
import numpy as np
import pandas as pd
import pytest
from ase.build import bulk, molecule
from ase.calculators.singlepoint import SinglePointCalculator
from ase.db import connect
from pymatgen.core import Lattice, Molecule, Structure

from rosa_sklearn import read_structures
from rosa_sklearn.io import to_validated_geometry
from rosa_sklearn.io.files import _source

SALT = bulk("NaCl", "rocksalt", a=5.64)
SALT_STRUCTURE = Structure.from_ase_atoms(SALT)
WATER_XYZ = "3\nwater, by hand\nO 0 0 0\nH 0.96 0 0\nH -0.24 0.93 0\n"


def assert_is_salt(item):
    geometry = to_validated_geometry(item)
    assert sorted(geometry.numbers) == [11, 17]
    assert abs(np.linalg.det(geometry.cell)) == pytest.approx(5.64**3 / 4)
    steps = (geometry.positions[1] - geometry.positions[0]) @ np.linalg.inv(geometry.cell)
    assert steps % 1 == pytest.approx([0.5] * 3)


@pytest.mark.parametrize("codec", [None, gzip, bz2, lzma])
@pytest.mark.parametrize(
    "name", ["a.cif", "POSCAR", "a.vasp", "a.xyz", "a.extxyz", "a.json", "a.db", "a.traj"]
)
def test_every_format_plain_or_compressed(tmp_path, name, codec):
    path = tmp_path / name
    SALT.write(path)
    if codec:
        compressed = tmp_path / (name + {gzip: ".gz", bz2: ".bz2", lzma: ".xz"}[codec])
        compressed.write_bytes(codec.compress(path.read_bytes()))
        path.unlink()
        path = compressed

    table = read_structures(tmp_path)

    assert list(table) == ["structure", "id", "file"]
    assert table["file"].tolist() == [str(path)]
    assert_is_salt(table["structure"][0])


@pytest.mark.parametrize("name", ["a.cif", "POSCAR", "a.extxyz"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows(tmp_path, name, encoding):
    path = tmp_path / name
    SALT.write(path)
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))
    assert_is_salt(read_structures(path)["structure"][0])


@pytest.mark.parametrize("name", ["a.extxyz", "a.traj"])
def test_labels_of_frames_include_the_energy(tmp_path, name):
    frames = [SALT.copy(), molecule("H2O")]
    frames[0].info = {"gap": 5.0, "category": "salt", "file": "origin"}
    frames[1].calc = SinglePointCalculator(frames[1], energy=-14.2, forces=np.zeros((3, 3)))
    ase.io.write(tmp_path / name, frames)

    table = read_structures(tmp_path / name)

    assert list(table) == ["structure", "id", "file", "gap", "category", "file_label", "energy"]
    assert table["id"].tolist() == ["a@0", "a@1"]
    np.testing.assert_array_equal(table[["gap", "energy"]], [[5, np.nan], [np.nan, -14.2]])


def test_database_keys_are_labels(tmp_path):
    connect(tmp_path / "a.db").write(SALT, gap=5.0)
    assert read_structures(tmp_path / "a.db")[["id", "gap"]].values.tolist() == [["1", 5.0]]


def test_blank_lines_between_frames_are_skipped(tmp_path):
    (tmp_path / "a.xyz").write_text(f"\n{WATER_XYZ}\n\n{WATER_XYZ.replace('water, by hand', '')}\n")
    table = read_structures(tmp_path / "a.xyz")
    assert [atoms.get_chemical_formula() for atoms in table["structure"]] == ["H2O", "H2O"]
    assert list(table) == ["structure", "id", "file"]


def test_cif_keeps_partial_occupancy_and_skips_text_blocks(tmp_path):
    alloy = Structure(Lattice.cubic(3), [{"Fe": 0.75, "Ni": 0.25}], [[0, 0, 0]])
    (tmp_path / "a.cif").write_text("data_global\n_journal_year 1999\n" + alloy.to(fmt="cif"))
    (structure,) = read_structures(tmp_path / "a.cif")["structure"]
    assert structure.composition == alloy.composition


@pytest.mark.matminer
def test_matminer_json(tmp_path):
    from matminer.utils.io import store_dataframe_as_json

    frame = pd.DataFrame({"gap": [5.0, 6.0], "structure": [SALT_STRUCTURE] * 2}, index=["x", "y"])
    store_dataframe_as_json(frame, str(tmp_path / "a.json.gz"), pbar=False)
    table = read_structures(tmp_path / "a.json.gz")
    assert table[["id", "gap"]].values.tolist() == [["x", 5.0], ["y", 6.0]]
    assert_is_salt(table["structure"][1])


@pytest.mark.parametrize(
    ("layout", "labels"),
    [
        (lambda s: s, {"id": "a"}),
        (lambda s: [s], {"id": "a"}),
        (lambda s: {"mp-1": s}, {"id": "mp-1"}),
        (lambda s: {**s, "properties": {"gap": 5}}, {"id": "a", "gap": 5}),
        (lambda s: {"@class": "Entry", "structure": s, "gap": 5}, {"id": "a", "gap": 5}),
        (lambda s: [{"final": s, "id": "x", "gap": 5}], {"id": "x", "gap": 5}),
        (lambda s: {"structure": {"x": s}, "gap": {"x": 5}}, {"id": "x", "gap": 5}),
    ],
)
def test_json_layouts(tmp_path, layout, labels):
    (tmp_path / "a.json").write_text(json.dumps(layout(SALT_STRUCTURE.as_dict())))
    table = read_structures(tmp_path / "a.json")
    assert table.drop(columns=["structure", "file"]).to_dict("records") == [labels]
    assert_is_salt(table["structure"][0])


def test_json_molecule_keeps_its_charge(tmp_path):
    ion = Molecule(["O", "H"], [[0, 0, 0], [0, 0, 1]], charge=-1)
    (tmp_path / "a.json").write_text(json.dumps(ion.as_dict()))
    assert read_structures(tmp_path / "a.json")["structure"][0] == ion


def test_json_does_not_instantiate_named_classes(tmp_path):
    fields = SALT_STRUCTURE.as_dict()
    for site in fields["sites"]:
        site["properties"] = {"note": Lattice.cubic(1).as_dict()}
    (tmp_path / "a.json").write_text(json.dumps(fields))
    assert type(read_structures(tmp_path / "a.json")["structure"][0][0].note) is dict


def test_directories_patterns_and_lists(tmp_path):
    root = tmp_path / "runs [1]"
    for name in ("b/POSCAR", "a/CONTCAR", "c.1@2.cif", ".ipynb_checkpoints/c.cif"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        SALT.write(root / name, format="cif" if "cif" in name else "vasp")
    (root / "notes.txt").write_text("not a structure")

    assert read_structures(root)["id"].tolist() == ["a", "b", "c.1@2"]
    assert read_structures(tmp_path / "*" / "*" / "*CAR")["id"].tolist() == ["a", "b"]
    assert read_structures([root / "b", root / "a", root / "b"])["id"].tolist() == ["b", "a"]
    with pytest.raises(ValueError, match=r"notes.txt.*Known names"):
        read_structures(root / "notes.txt")
    with pytest.raises(FileNotFoundError, match="No structure file"):
        read_structures(tmp_path / "*.cif")
    with pytest.raises(FileNotFoundError, match="no file or directory"):
        read_structures(tmp_path / "absent.cif")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("bad.cif", "data_x\n_cell_length_a 3\n"),
        ("bad.xyz", ""),
        ("bad.xyz", WATER_XYZ.replace("3", "4", 1)),
        ("bad.xyz", WATER_XYZ.replace("3", "2", 1)),
        ("bad.xyz.gz", WATER_XYZ),
        ("bad.vasp", "no elements\n1\n3 0 0\n0 3 0\n0 0 3\n1\nDirect\n0 0 0\n"),
        ("bad.json", '{"settings": 1}'),
        ("bad.db", "text"),
        ("bad.traj", "text"),
    ],
)
def test_an_unreadable_file_is_named_and_can_be_skipped(tmp_path, name, text):
    SALT.write(tmp_path / "good.cif")
    (tmp_path / name).write_text(text)

    with pytest.raises(ValueError, match=rf'{name}: .*on_error="skip"'):
        read_structures(tmp_path)
    with pytest.warns(UserWarning, match=f"Skipped 1 of 2 files.*{name}"):
        table = read_structures(tmp_path, on_error="skip")
    assert table["id"].tolist() == ["good"]
    assert list(table.attrs["unreadable"]) == [str(tmp_path / name)]
    with pytest.raises(ValueError, match=name):
        read_structures(tmp_path / name, on_error="skip")


def test_the_size_limit_counts_decompressed_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(_source, "MAX_FILE_BYTES", 1000)
    (tmp_path / "a.xyz.gz").write_bytes(gzip.compress(100 * WATER_XYZ.encode()))
    with pytest.raises(ValueError, match="over 1,000 bytes"):
        read_structures(tmp_path)


def test_excessive_compression_ratio_is_rejected(tmp_path):
    (tmp_path / "a.xyz.gz").write_bytes(gzip.compress(b"\n" * 10**7))
    with pytest.raises(ValueError, match="over 200 times its size"):
        read_structures(tmp_path)


def test_suffixes_are_case_insensitive(tmp_path):
    (tmp_path / "A.CIF.GZ").write_bytes(gzip.compress(SALT_STRUCTURE.to(fmt="cif").encode()))
    table = read_structures(tmp_path)
    assert table["id"].tolist() == ["A"]
    assert_is_salt(table["structure"][0])


def test_a_database_row_keeps_its_total_charge(tmp_path):
    connect(tmp_path / "a.db").write(molecule("OH"), total_charge=-1)
    assert to_validated_geometry(read_structures(tmp_path)["structure"][0]).charge == -1


def test_ase_json_of_one_structure_is_named_after_its_file(tmp_path):
    ase.io.write(tmp_path / "one.json", SALT)
    ase.io.write(tmp_path / "two.json", [SALT, SALT])
    assert read_structures(tmp_path)["id"].tolist() == ["one", "1", "2"]


def test_cif_of_a_molecule_without_a_cell(tmp_path):
    water = molecule("H2O")
    water.write(tmp_path / "water.cif")
    atoms = read_structures(tmp_path)["structure"][0]
    assert not atoms.pbc.any()
    assert atoms.get_all_distances() == pytest.approx(water.get_all_distances(), abs=1e-4)


def test_trajectory_never_drops_partial_occupancy(tmp_path):
    def round_trip_trajectory(atoms):
        atoms.write(tmp_path / "a.traj")
        return to_validated_geometry(read_structures(tmp_path / "a.traj")["structure"][0])

    edited = SALT.copy()
    edited.info["occupancy"] = {"0": {"Na": 0.75}}
    assert round_trip_trajectory(edited).occupancies.tolist() == [0.75, 1]

    SALT.write(tmp_path / "whole.cif")
    assert round_trip_trajectory(ase.io.read(tmp_path / "whole.cif")).occupancies.tolist() == [1, 1]

    Structure(Lattice.cubic(3), [{"Cu": 0.5, "Au": 0.5}], [[0, 0, 0]]).to(tmp_path / "mixed.cif")
    with pytest.raises(ValueError, match="Use the CIF itself"):
        round_trip_trajectory(ase.io.read(tmp_path / "mixed.cif"))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow only Unicode names")
def test_non_utf8_file_name_is_escaped(tmp_path):
    bulk("Si").write(tmp_path / os.fsdecode(b"caf\xe9.vasp"))
    assert read_structures(tmp_path)["id"].tolist() == ["caf\\udce9"]
