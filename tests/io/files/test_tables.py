import json

import numpy as np
import pandas as pd
import pytest
from ase.build import bulk
from pymatgen.core import Structure

from rosa_sklearn import read_structures
from rosa_sklearn.io import extract_geometry

STRUCTURES = [Structure.from_ase_atoms(bulk(symbol)) for symbol in ("Si", "Cu", "Mg")]
FORMULAS = ["Si2", "Cu", "Mg2"]


def to_jarvis_dict(structure):
    return {
        "lattice_mat": structure.lattice.matrix.tolist(),
        "coords": structure.frac_coords.tolist(),
        "elements": [site.specie.symbol for site in structure],
        "cartesian": False,
    }


def to_plain_dict(structure):
    fields = json.loads(structure.to_json())
    for owner in fields, *fields["sites"]:
        owner["properties"] = {"note": 1}  # Parquet cannot store an empty dict
    return fields


SERIALIZERS = {
    "cif": lambda structure: structure.to(fmt="cif"),
    "structure": to_plain_dict,
    "final_structure": Structure.to_json,
    "atoms": to_jarvis_dict,
}
WRITERS = {
    "a.csv": pd.DataFrame.to_csv,
    "a.csv.gz": lambda table, path: table.to_csv(path, sep=";", decimal=",", index=False),
    "a.tsv": lambda table, path: table.to_csv(path, sep="\t", encoding="utf-16"),
    "a.parquet": pd.DataFrame.to_parquet,
    "a.jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
    "a.json": lambda table, path: table.to_json(path, orient="records"),
}


def make_table(column="cif"):
    return pd.DataFrame(
        {
            "material_id": ["007", "mp-30", "1e5"],
            "gap": [0.625, 0, np.nan],
            "stable": [True, False, True],
            column: list(map(SERIALIZERS[column], STRUCTURES)),
        },
        index=[5, 3, 9],
    )


def list_formulas(table):
    return [extract_geometry(structure).formula for structure in table["structure"]]


@pytest.mark.parametrize("column", SERIALIZERS)
@pytest.mark.parametrize("name", WRITERS)
def test_table_with_a_structure_column(tmp_path, name, column):
    expected = make_table(column)
    WRITERS[name](expected, tmp_path / name)
    table = read_structures(tmp_path)
    assert list_formulas(table) == FORMULAS
    for actual, original in zip(table["structure"], STRUCTURES, strict=True):
        geometry = extract_geometry(actual)
        assert np.linalg.det(geometry.cell) == pytest.approx(original.volume)
        fractions = geometry.positions @ np.linalg.inv(geometry.cell)
        assert fractions == pytest.approx(original.frac_coords, abs=1e-7)
    assert table["id"].tolist() == expected["material_id"].tolist()
    assert set(table) - {"note"} == {"structure", "id", "file", "material_id", "gap", "stable"}
    np.testing.assert_array_equal(table["gap"], expected["gap"])
    assert table["stable"].tolist() == [True, False, True]


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("cell", [None, "data_a\n_atom_site_fract_x 0\n"])
def test_bad_record_does_not_lose_the_others(tmp_path, name, cell):
    table = make_table()
    table.loc[3, "cif"] = cell
    WRITERS[name](table, tmp_path / name)
    with pytest.raises(ValueError, match=rf"{name}@1: in (the row at )?(line|row|record) \d+, "):
        read_structures(tmp_path / name)
    with pytest.warns(UserWarning, match="Skipped 1 of 3"):
        assert list_formulas(read_structures(tmp_path / name, on_error="skip")) == ["Si2", "Mg2"]


def test_second_structure_column_is_neither_a_label_nor_a_substitute(tmp_path):
    table = make_table()
    table["cif.conv"] = table["cif"].tolist()[::-1]
    table.to_csv(tmp_path / "a.csv")
    actual = read_structures(tmp_path / "a.csv")
    assert list_formulas(actual) == FORMULAS
    assert "cif.conv" not in actual
    table.loc[3, "cif"] = None
    table.to_csv(tmp_path / "a.csv")
    with pytest.raises(ValueError, match="the field 'cif' is empty"):
        read_structures(tmp_path / "a.csv")
    table.rename(columns={"cif": "relaxed"}).to_csv(tmp_path / "a.csv")
    with pytest.raises(ValueError, match=r"\['relaxed', 'cif.conv'\] all hold structures"):
        read_structures(tmp_path / "a.csv")


def test_csv_with_a_title_and_numpy_scalars(tmp_path):
    text = str(STRUCTURES[1].as_dict()).replace("'occu': 1", "'occu': np.int64(1)")
    (tmp_path / "a.csv").write_text(f'Candidates,\n\nid,structure\nx,"{text}"\n')
    table = read_structures(tmp_path / "a.csv")
    assert (table["id"].tolist(), list_formulas(table)) == (["x"], ["Cu"])


def test_jarvis_missing_values_are_nan(tmp_path):
    atoms = to_jarvis_dict(STRUCTURES[0])
    records = [{"jid": "j-1", "K": "na", "atoms": atoms}, {"jid": "j-2", "K": 87.5, "atoms": atoms}]
    (tmp_path / "a.json").write_text(json.dumps(records))
    table = read_structures(tmp_path)
    assert table["id"].tolist() == ["j-1", "j-2"]
    np.testing.assert_array_equal(table["K"], [np.nan, 87.5])


def test_search_skips_tables_without_structures_and_the_label_table(tmp_path):
    table = make_table()
    for name, write in WRITERS.items():
        if name != "a.json":
            write(table.drop(columns="cif"), tmp_path / name)
    with pytest.raises(ValueError, match=r"a.parquet: no structure was found"):
        read_structures(tmp_path / "a.parquet")
    table.to_csv(tmp_path / "labels.csv")
    for name, structure in zip(table["material_id"], STRUCTURES, strict=True):
        structure.to(tmp_path / f"{name}.cif")
    actual = read_structures(tmp_path, labels=tmp_path / "labels.csv")
    assert list_formulas(actual) == ["Si2", "Mg2", "Cu"]


def test_text_in_a_numeric_column_warns(tmp_path):
    make_table().assign(gap=["1", "２.５", "2 eV"]).to_csv(tmp_path / "a.csv")
    with pytest.warns(UserWarning, match=r"a.csv, the column 'gap' is read as text.*'2 eV'"):
        read_structures(tmp_path)


@pytest.mark.parametrize("name", ["a.parquet", "a.csv.gz"])
def test_search_reports_a_truncated_table(tmp_path, name):
    WRITERS[name](make_table(), path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(ValueError, match=f"{name}: the file is (corrupt|truncated)"):
        read_structures(tmp_path)
