import csv
import io

import numpy as np
import pandas as pd
import pytest

from rosa_sklearn.io import format_csv, join_columns, open_table_writer


def test_csv_round_trips_floats_exactly():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(50, 2)) * 10.0 ** rng.integers(-300, 300, size=(50, 2))
    values[0] = np.nan, np.inf
    text = format_csv(pd.DataFrame(values, columns=["a", "b"]))
    actual = np.genfromtxt(io.StringIO(text), delimiter=",", skip_header=1)
    np.testing.assert_array_equal(actual, values)


def test_csv_formats_every_label_type():
    table = pd.DataFrame(
        {
            "=name": pd.Series(['a,"b"\nc', "-Å", "\udcff"], dtype=object),
            "mixed": [-1.5, "-failed", None],
            "flag": [True, False, True],
            "count": pd.array([-1, None, 3], "Int64"),
            "empty": [None] * 3,
        }
    )
    assert list(csv.reader(io.StringIO(format_csv(table)))) == [
        ["'=name", "mixed", "flag", "count", "empty"],
        ['a,"b"\nc', "-1.5", "True", "-1", ""],
        ["'-Å", "'-failed", "False", "", ""],
        ["\\udcff", "", "True", "3", ""],
    ]


def test_join_columns_renames_the_input_on_a_name_collision():
    inputs, results = pd.DataFrame({"id": ["a"], "gap": [1]}), pd.DataFrame({"gap": [2]})
    [row] = join_columns(inputs, results, "_input").to_dict("records")
    assert row == {"id": "a", "gap_input": 1, "gap": 2}


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", None])
def test_chunks_are_written_with_the_union_of_their_columns(tmp_path, capsys, name):
    chunks = [
        pd.DataFrame({"id": ["α"], "count": [1], "note": [np.nan], "result": [0.5]}),
        pd.DataFrame({"id": ["b"], "new": ["x"], "count": [2.5], "note": ["y"], "result": [1.5]}),
        pd.DataFrame({"id": ["c"], "result": [2.5]}),
    ]
    with open_table_writer(name and tmp_path / name) as write_chunk:
        for chunk in chunks:
            write_chunk(chunk)
    if name == "a.parquet":
        actual = pd.read_parquet(tmp_path / name)
    else:
        actual = pd.read_csv(tmp_path / name if name else io.StringIO(capsys.readouterr().out))
    assert list(actual) == ["id", "new", "count", "note", "result"]
    assert actual.astype(object).fillna("").values.tolist() == [
        ["α", "", 1, "", 0.5],
        ["b", "x", 2.5, "y", 1.5],
        ["c", "", "", "", 2.5],
    ]


def test_interrupted_writer_keeps_the_previous_file(tmp_path):
    def write_and_fail():
        with open_table_writer(path) as write_chunk:
            write_chunk(pd.DataFrame({"a": [1]}))
            raise KeyboardInterrupt

    (path := tmp_path / "a.csv").write_text("previous")
    with pytest.raises(KeyboardInterrupt):
        write_and_fail()
    assert [file.read_text() for file in tmp_path.iterdir()] == ["previous"]
