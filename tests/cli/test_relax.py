from pathlib import Path

import ase.io
import numpy as np
import pandas as pd
import pytest
from ase import Atoms
from ase.build import bulk, molecule
from pymatgen.core import Lattice, Structure

from rosa_sklearn import StructureRelaxer
from rosa_sklearn.cli._commands import main
from rosa_sklearn.cli._relaxation import _reserve_stem
from rosa_sklearn.io import extract_geometry

ALLOY = Structure(Lattice.cubic(3.1), ["Al", {"Ni": 0.75, "Co": 0.25}], [[0] * 3, [0.5] * 3])


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    """Run a command in a directory with inputs/, and return its exit status and its messages."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ROSA_SKLEARN_CACHE", str(tmp_path / "cache"))
    Path("inputs").mkdir()
    bulk("Si", a=5.0).write("inputs/Si.vasp")
    ALLOY.to("inputs/alloy.cif")

    def run_command(command):
        with pytest.raises(SystemExit) as exit_info:
            main(command.split())
        return exit_info.value.code, capsys.readouterr().err

    return run_command


@pytest.mark.parametrize(
    ("file_format", "alloy_file"),
    [("cif", "alloy.cif"), ("vasp", "alloy.extxyz"), ("extxyz", "alloy.extxyz")],
)
def test_written_files_hold_the_relaxed_structures(run_command, file_format, alloy_file):
    assert run_command(f"relax inputs --output out --format {file_format}")[0] == 0
    report = pd.read_csv("out/relaxation.csv", index_col="id")
    assert report["output_file"].to_dict() == {"Si": f"Si.{file_format}", "alloy": alloy_file}
    assert report.loc["Si", "volume_change"] == pytest.approx((5.47 / 5) ** 3 - 1, abs=0.06)
    for name, structure in ("Si", bulk("Si", a=5.0)), ("alloy", ALLOY):
        written = extract_geometry(Path("out", report.loc[name, "output_file"]))
        expected = extract_geometry(StructureRelaxer().transform([structure])[0])
        assert written.formula == expected.formula
        assert np.linalg.det(written.cell) == pytest.approx(np.linalg.det(expected.cell), rel=1e-4)


def test_unchanged_and_invalid_structures_are_named(run_command):
    molecule("H2O").write("inputs/water.xyz")
    Atoms("N2", cell=[3, 3, 3], pbc=True).write("inputs/overlap.extxyz")
    status, messages = run_command("relax inputs --output out")
    assert status == 3
    assert "water.xyz) is unchanged: a molecule" in messages
    assert "Skipped overlap" in messages
    report = pd.read_csv("out/relaxation.csv", index_col="id")
    assert report["relaxed"].to_dict() == {"Si": True, "alloy": True, "water": False}
    assert ase.io.read("out/water.extxyz").positions == pytest.approx(molecule("H2O").positions)


def test_ids_give_distinct_file_names_inside_the_output_directory():
    used_stems = set()
    stems = [_reserve_stem(name, used_stems) for name in ("../Co", "CO", "Co", "Co", "")]
    assert stems == ["_Co", "CO", "Co~2", "Co~3", "_"]


def test_inputs_are_not_overwritten(run_command):
    original = Path("inputs/alloy.cif").read_bytes()
    status, messages = run_command("relax inputs --output inputs")
    assert status == 1
    assert "could be overwritten" in messages
    assert Path("inputs/alloy.cif").read_bytes() == original
