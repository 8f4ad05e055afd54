import pandas as pd
import pytest
from ase.build import bulk
from ase.formula import Formula
from pymatgen.core import Composition, Structure

from rosa_sklearn import read_structures
from rosa_sklearn.io import list_rows, to_validated_geometry


@pytest.fixture
def polars():
    return pytest.importorskip("polars")


@pytest.mark.parametrize(
    "formula",
    ["Fe2O3", "Ca(OH)2", "Li0.5 Co O2", "TiO₂", Composition("Fe2O3"), Formula("H2O")],
    ids=str,
)
@pytest.mark.parametrize("convert", [to_validated_geometry, list_rows])
def test_formula_is_rejected(convert, formula):
    with pytest.raises((TypeError, ValueError), match="positions, which a formula lacks"):
        convert(formula)


def test_missing_file_is_not_reported_as_a_formula():
    for name in "POSCAR", "Fe2O3.cif":
        with pytest.raises(ValueError, match="taken as the path"):
            to_validated_geometry(name)


@pytest.mark.parametrize("item_type", ["Atoms", "Structure", "path"])
def test_polars_columns(polars, tmp_path, item_type):
    items = [bulk("Si"), bulk("Ge")]  # of equal size, which NumPy would convert to a 2D array
    if item_type == "Structure":
        items = list(map(Structure.from_ase_atoms, items))
    if item_type == "path":
        for atoms in items:
            atoms.write(tmp_path / f"{atoms.symbols}.vasp")
        items = [str(tmp_path / f"{atoms.symbols}.vasp") for atoms in items]
    column = polars.Series(
        "x", items, dtype=polars.String if item_type == "path" else polars.Object
    )
    for X in column, column.to_frame():
        assert [to_validated_geometry(item).formula for item in list_rows(X)] == ["Si2", "Ge2"]
    with pytest.raises(ValueError, match=r"one column.*\['x', 'T'\]"):
        list_rows(column.to_frame().with_columns(T=300))


def test_polars_labels(polars, tmp_path):
    for name in "Si", "Ge":
        bulk(name).write(tmp_path / f"{name}.vasp")
    columns = {"name": ["Si", "Ge"], "gap": [0.6, None]}
    table = read_structures(tmp_path, labels=polars.DataFrame(columns))
    expected = pd.DataFrame({"id": ["Ge", "Si"], "gap": [None, 0.6]})
    pd.testing.assert_frame_equal(table[["id", "gap"]], expected)
    with pytest.raises(TypeError, match="path or a DataFrame"):
        read_structures(tmp_path, labels=columns)
