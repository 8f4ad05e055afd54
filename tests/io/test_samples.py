"""Small files after faults that real files show. Each expected.csv lists the correct results.

Its column `refusal` is "required" if only an error is correct, and "allowed" if an error is too.
"""

import csv
from pathlib import Path

import numpy as np
import pytest
from pymatgen.core import Composition

from rosa_sklearn import read_structures
from rosa_sklearn.io import to_validated_geometry

SAMPLES = Path(__file__).parent / "samples"
# The files for which an error is allowed, and is what the reader gives.
REJECTED = {
    "vasprun_xenon.xml",
    "OUTCAR_vdw-columns",
    "OUTCAR_ml-block",
    "hybrid.pwo",
    "bohr.dump",
    "spaced-units.gjf",
    "candidates-str-column.csv",
    "molecule.mol2",
    "phonopy_disp.yaml",
    "jmol-cell.xyz",
    "upper-labels.cif",
}


def read_expected_rows():
    rows = {}
    for directory in SAMPLES, SAMPLES / "formats":
        with (directory / "expected.csv").open(encoding="utf-8") as file:
            for row in csv.DictReader(file):
                rows.setdefault(directory / row["file"], []).append(row)
    return rows


EXPECTED = read_expected_rows()


@pytest.mark.parametrize("path", EXPECTED, ids=lambda path: path.name)
def test_sample_gives_its_expected_result(path):
    expected_rows = EXPECTED[path]
    if expected_rows[0]["refusal"] == "required" or path.name in REJECTED:
        assert expected_rows[0]["refusal"]
        with pytest.raises(ValueError, match=f"Cannot read .*{path.name}: "):
            read_structures(path)
        return
    rows = read_structures(path).to_dict("records")
    assert len(rows) == (2 if expected_rows[0]["note"] == "two frames" else len(expected_rows))
    for row, expected in zip(rows, expected_rows, strict=False):
        geometry = to_validated_geometry(row["structure"], detect_vacuum=False)
        assert Composition(geometry.formula).almost_equals(Composition(expected["formula"]), 1e-6)
        assert geometry.charge == float(expected.get("charge") or 0)
        measured = {
            "periodic_directions": geometry.pbc.sum(),
            "atom_count": len(geometry.numbers),
            "volume_A3": abs(np.linalg.det(geometry.cell)),
        }
        for name, value in measured.items():
            if expected.get(name):
                assert value == pytest.approx(float(expected[name]), abs=1e-3)
        if label := expected.get("label") or expected["note"].partition("label ")[2]:
            name, value = label.split("=")
            assert row[name] == pytest.approx(float(value), abs=0.01)


def test_directory_of_mixed_formats_gives_every_structure():
    assert read_structures(SAMPLES / "formats/mixed-directory")["id"].tolist() == ["a", "b"]


def test_directory_with_headerless_labels():
    directory = SAMPLES / "headerless-labels"
    table = read_structures(directory, labels=directory / "id_prop.csv")
    assert sorted(table["label"]) == [1, 2, 3.5]


def test_id_keeps_its_leading_zeros():
    assert read_structures(SAMPLES / "leading-zeros.xyz")["id"].tolist() == ["0012"]
