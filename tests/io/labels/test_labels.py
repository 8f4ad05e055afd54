from contextlib import nullcontext

import ase.io
import numpy as np
import pandas as pd
import pytest
from ase.build import bulk

from rosa_sklearn import read_structures

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def read_labelled(tmp_path):
    def read_labelled(text, names=("007", "Na"), encoding="utf-8", **options):
        (tmp_path / "files").mkdir(exist_ok=True)
        for name in names:
            bulk("Cu").write(tmp_path / "files" / f"{name}.xyz")
        (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
        return read_structures(tmp_path / "files", labels=tmp_path / "labels.csv", **options)

    return read_labelled


@pytest.mark.parametrize(
    "text",
    [
        "name,gap\nNa,-2\n007,1.5\n",
        "gap,file\n1.5,007.xyz\n-2,Na.xyz",
        "path,gap\nfiles\\007.xyz,1.5\n./files/Na.xyz,-2\n",
        "name;gap\r\n007;1,500\r\nNa;−2\r\n",
        "name\tgap\r007\t1,5\rNa\t-2,0\r",
        'name,gap\n"007","1,5"\nNa,-2\n',
        "sep=;\nname;gap\n007;1.5\nNa;-2\n",
        "Band gaps,,\n,,\n name , gap ,\n 007 , 1.5E+00 ,\n\nNa,-2,\n,,\n",
        "# PBE, in eV\n# relaxed\nname,gap\n007,1.5\nNa,–2\n",
        "# name,gap\n007,1.5\nNa,-2\n",
        ",gap\n007,1.5\nNa,-2\n",
        "name,gap\n007,1.5\nname,gap\nNa,-2\nNa,-2\n",
    ],
)
def test_table_format_variants(read_labelled, text):
    table = read_labelled(text)
    assert list(table) == ["structure", "id", "file", "gap"]
    assert table[["id", "gap"]].values.tolist() == [["007", 1.5], ["Na", -2.0]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings(read_labelled, encoding):
    table = read_labelled("id,a (Å)\n007,3.5\nNa,4\n", encoding=encoding)
    assert table["a (Å)"].tolist() == [3.5, 4]


def test_valid_utf8_is_preserved(read_labelled):
    rng = np.random.default_rng(0)
    words = ["TiO₂", "α-Fe", "Å", "µB", "Müller", "±", "°C", "Fe³⁺", "–x", "é", "钛", "×"]
    for _ in range(60):
        name, first, second = rng.choice(words, 3).tolist()
        table = read_labelled(f"id,{name},e\n007,{first},−1.0\nNa,{second},2\n")
        assert table[[name, "e"]].values.tolist() == [[first, -1], [second, 2]]


def test_ids_match_across_unicode_normal_forms(read_labelled):
    assert read_labelled("id,gap\ncaf\u00e9,1\n", names=["cafe\u0301"])["gap"].tolist() == [1]


def test_a_table_without_column_names(read_labelled):
    for missing in "", "n/a":
        np.testing.assert_array_equal(read_labelled(f"007,{missing}\nNa,2\n")["label"], [np.nan, 2])
    assert read_labelled("007,1\nNa,-2e-1\n")["label"].tolist() == [1, -0.2]
    assert read_labelled("007,1,2\nNa,3,4\n")[["label_1", "label_2"]].values.tolist() == [
        [1, 2],
        [3, 4],
    ]


@pytest.mark.parametrize("rows", ["1,2\n2,1\n", "1.cif,2\n2.cif,1\n", "9,0.5\n2,1.0\n1,2.0\n"])
def test_cgcnn_and_alignn_directories(tmp_path, rows):
    for name in "12":
        bulk("Cu").write(tmp_path / f"{name}.cif")
    for name in "atom_init.json", "config_example.json":
        (tmp_path / name).write_text('{"1": [0, 1]}')
    (tmp_path / "id_prop.csv").write_text(rows)
    with pytest.warns(UserWarning, match="Unused") if rows[0] == "9" else nullcontext():
        table = read_structures(tmp_path, labels=tmp_path / "id_prop.csv")
    assert table[["id", "label"]].values.tolist() == [["1", 2], ["2", 1]]


def test_column_types(read_labelled):
    table = read_labelled("id,metal,category,gap\n007,TRUE,Na,#N/A\nNa,FALSE,oxide,2\n")
    assert table["metal"].tolist() == [True, False]
    assert table["category"].tolist() == ["Na", "oxide"]
    np.testing.assert_array_equal(table["gap"], [np.nan, 2])


def test_text_in_a_numeric_column_warns(read_labelled):
    with pytest.warns(UserWarning, match="'gap' is read as text.*line 3 holds '2 eV'"):
        read_labelled("id,gap\n007,1.5\nNa,2 eV\n")


def test_rows_without_a_match_are_named_on_both_sides(read_labelled, tmp_path):
    with pytest.warns(UserWarning, match="label row") as caught:
        table = read_labelled("id,gap\n007,1.5\nK,2\n")
    remedy = f"Check the names in the label table {tmp_path / 'labels.csv'}."
    assert [str(warning.message) for warning in caught] == [
        f"Structures with no label row (1): Na. {remedy}",
        f"Unused label rows (1): K. {remedy}",
    ]
    assert table.attrs == {"unlabelled": ["Na"], "unused_labels": ["K"], "unreadable": {}}
    np.testing.assert_array_equal(table["gap"], [1.5, np.nan])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,gap\n007,1\n007,2\nNa,3\n", "conflicting rows for 007"),
        ("id,gap\nx,1\n", "No row .* matches.*holds x; the ids are 007, Na"),
        ("007,metal\nNa,oxide\n", "line 1 should name the columns"),
        ("007,1\nNa,2,5\n", "differ in their number of cells"),
        ("id;K\n007;1.200\nNa;950\n", "'1.200' on line 2.*thousands"),
        ("id;K\n007;−1.200\nNa;2.400\n", "'−1.200' on line 2.*thousands"),
        ('id,K\n007,"1,500"\nNa,20\n', "'1,500' on line 2.*thousands"),
        ("id,gap\n007,1,5\nNa,2\n", "line 2 has more cells"),
        ("id,gap,gap\n007,1,2\n", "several columns are named"),
        ("id;gap;K\n007;1,5;1.200\nNa;2;20\n", "'1.200' on line 2.*thousands"),
        ("id\tgap\tK\n007\t1,5\t1.200\nNa\t2\t20\n", "'1.200' on line 2.*thousands"),
        ('id,gap,K\n007,"1,5",1.200\nNa,2,20\n', "'1.200' on line 2.*thousands"),
        ("", "file is empty"),
        ("007\nNa\n", "needs an id and a label column"),
        ("id,gap\n", "no rows below"),
    ],
)
def test_ambiguous_tables_are_rejected(read_labelled, text, message):
    with pytest.raises(ValueError, match=message) as caught:
        read_labelled(text)
    assert "labels.csv" in str(caught.value)


def test_numeric_ids_that_two_columns_match_need_id_column(read_labelled):
    text = "row,sample,gap\n1,2,0.5\n2,1,1.5\n"
    with pytest.raises(ValueError, match="Set id_column"):
        read_labelled(text, names="12")
    assert read_labelled(text, names="12", id_column="sample")["gap"].tolist() == [1.5, 0.5]
    with pytest.raises(ValueError, match="no column 'name'"):
        read_labelled(text, names="12", id_column="name")


def test_a_dataframe_joins_on_an_id_inside_the_frames(tmp_path):
    frames = [bulk("Cu"), bulk("Al")]
    for atoms, name in zip(frames, ["mp-30", "mp-134"], strict=True):
        atoms.info = {"source_id": name, "K": 0.0}
    ase.io.write(tmp_path / "all.extxyz", frames)
    labels = pd.DataFrame({"K": [76.0, 140.0]}, index=["mp-134", "mp-30"])
    assert read_structures(tmp_path, labels=labels)["K"].tolist() == [140, 76]


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ('id,K\n007,"1,200.75"\nNa,"-3,000"\n', [1200.75, -3000]),
        ('id,K\n007,"1,200,000"\nNa,"3,500"\n', [1_200_000, 3500]),
        ("id;K\n007;1.200,75\nNa;3,500\n", [1200.75, 3.5]),
        ("id\tK\n007\t1.200,75\nNa\t3.500\n", [1200.75, 3500]),
        ("id;K\n007;1\u202f200,75\nNa;3\u00a0500\n", [1200.75, 3500]),
        ("id;K\n007;1'200.75\nNa;0.5\n", [1200.75, 0.5]),
        ("id;K\n007;1,200.75\nNa;0.5\n", [1200.75, 0.5]),
        ("id;K\n007;1,50E-03\nNa;2,125\n", [0.0015, 2.125]),
        ("id;K\n007;1.200\nNa;0.950\n", [1.2, 0.95]),
        ("id,K\n007,12.5%\nNa,0.5\n", [0.125, 0.5]),
    ],
)
def test_spreadsheet_number_formats(read_labelled, text, values):
    assert read_labelled(text)["K"].tolist() == values


def test_a_semicolon_does_not_make_every_comma_a_decimal_one(read_labelled):
    with pytest.raises(ValueError, match=r"'1,500' on line 2.*thousands"):
        read_labelled("id;gap;K\n007;0.5;1,500\nNa;2;20\n")


def test_workbook(tmp_path):
    def read_labelled(**sheets):
        with pd.ExcelWriter(tmp_path / "labels.xlsx") as workbook:
            for name, rows in sheets.items():
                pd.DataFrame(rows).to_excel(workbook, sheet_name=name, header=False, index=False)
        return read_structures(tmp_path, labels=tmp_path / "labels.xlsx")

    for name in "007", "12":
        bulk("Cu").write(tmp_path / f"{name}.xyz")
    rows = [
        ["Gaps", None, None],
        [None] * 3,
        ["id", "gap", "metal"],
        [12, 1.234, False],
        ["007", 1 / 3, True],
    ]
    table = read_labelled(notes=[["see", "the next sheet"]], data=rows)
    assert table[["id", "gap", "metal"]].values.tolist() == [
        ["007", pytest.approx(1 / 3, rel=1e-14), True],
        ["12", 1.234, False],
    ]
    with pytest.raises(ValueError, match=r"sheets \['old', 'new'\]"):
        read_labelled(old=rows, new=rows)
    with pytest.raises(ValueError, match="cell B2 of the sheet 'data' holds a formula"):
        read_labelled(data=[["id", "gap"], [12, "=1+1"], ["007", 3]])
    (tmp_path / "labels.xlsx").write_text("id,gap\n")
    with pytest.raises(ValueError, match="not a workbook"):
        read_structures(tmp_path, labels=tmp_path / "labels.xlsx")


def format_shuffled_table(id_name, counter_name, start):
    """Return CSV for the ids 0 to 38, whose row counter matches the files at least as often."""
    ids = np.random.default_rng(0).permutation(39)
    table = pd.DataFrame({id_name: [*ids, 77], "K": [*(ids + 0.5), 0]}, range(start, start + 40))
    return table.to_csv(index_label=counter_name)


@pytest.mark.parametrize(("counter_name", "start"), [("", 0), ("No", 1), ("Unnamed: 0", 0)])
@pytest.mark.parametrize("id_name", ["id", "ID", "material_id", "Sample ID", "file"])
def test_column_named_as_an_id_wins_over_a_row_counter(read_labelled, id_name, counter_name, start):
    text = format_shuffled_table(id_name, counter_name, start)
    with pytest.warns(UserWarning, match="label row"):
        table = read_labelled(text, names=range(40)).dropna()
    assert len(table) == 39
    assert table["K"].tolist() == [int(name) + 0.5 for name in table["id"]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (format_shuffled_table("sample", "", 0), "'column_1' and 'sample' .* different rows"),
        ("id,file,K\n0,1.xyz,5\n1,0.xyz,6\n", "'id' and 'file' .* different rows"),
        (",id,K\n0,mp-1,5.5\n1,mp-2,6.5\n", "'id' matches no structure.*only counts the rows"),
    ],
    ids=["unnamed", "both named", "no match"],
)
def test_ambiguous_id_column_is_rejected(read_labelled, text, cause):
    with pytest.raises(ValueError, match=cause):
        read_labelled(text, names=range(40))


def test_plausible_id_columns_may_agree(read_labelled):
    assert read_labelled(",sample,K\n0,0,5.5\n1,1,6.5\n", names="01")["K"].tolist() == [5.5, 6.5]


@pytest.mark.parametrize(("name", "row_id"), [("1.vasp", "1"), ("relax/CONTCAR", "relax")])
def test_row_that_matches_two_files_is_rejected(tmp_path, name, row_id):
    paths = [f"{directory}/{name}" for directory in ("metals", "oxides")]
    for path in paths:
        (tmp_path / path).parent.mkdir(parents=True)
        bulk("Cu").write(tmp_path / path)
    with pytest.raises(ValueError, match=f"matches both .*{paths[0]} and .*{paths[1]}"):
        read_structures(tmp_path, labels=pd.DataFrame({"id": [row_id], "K": [5]}))
    labels = pd.DataFrame({"id": paths, "K": [5, 6]})
    assert read_structures(tmp_path, labels=labels)["K"].tolist() == [5, 6]


def test_row_may_match_the_files_of_one_run(tmp_path):
    for name in "POSCAR", "CONTCAR":
        bulk("Cu").write(tmp_path / name)
    labels = pd.DataFrame({"id": [tmp_path.name], "K": [5]})
    assert read_structures(tmp_path, labels=labels)["K"].tolist() == [5, 5]
