"""Reading in chunks gives the rows of `read_structures`."""

import ase.io
import pandas as pd
import pytest
from ase.build import bulk

from rosa_sklearn import read_structures
from rosa_sklearn.io import iter_structure_tables
from rosa_sklearn.io.files import _source


@pytest.fixture
def directory(tmp_path):
    images = [bulk("Cu", a=3.5 + index / 100) for index in range(7)]
    images[5].info["energy_per_atom"] = -1.5
    ase.io.write(tmp_path / "frames.extxyz", images)
    bulk("Si").write(tmp_path / "silicon.cif")
    (tmp_path / "unreadable.cif").write_text("text")
    return tmp_path


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("chunk_size", [1, 3, 4, 100])
@pytest.mark.parametrize("labels", [None, {"id": ["silicon", "frames@6"], "gap": [0.6, 0]}])
def test_chunks_concatenate_to_the_whole_table(directory, chunk_size, labels):
    options = {"labels": labels and pd.DataFrame(labels), "on_error": "skip"}
    expected = read_structures(directory, **options)
    chunks = list(iter_structure_tables(directory, chunk_size=chunk_size, **options))
    assert max(map(len, chunks)) == min(chunk_size, 8)
    unreadable = [item for chunk in chunks for item in chunk.attrs["unreadable"].items()]
    assert unreadable == list(expected.attrs["unreadable"].items())
    actual = pd.concat([chunk for chunk in chunks if len(chunk)])
    assert actual.pop("structure").tolist() == expected.pop("structure").tolist()
    pd.testing.assert_frame_equal(actual, expected)


def test_first_chunk_precedes_the_rest_of_the_file(directory, monkeypatch):
    monkeypatch.setattr(_source, "_READ_BYTES", 50)
    monkeypatch.setattr(_source, "_TEXT_BLOCK_BYTES", 100)
    path = directory / "frames.extxyz"
    path.write_text(10 * path.read_text())
    chunks = iter_structure_tables(path, chunk_size=2, max_bytes=path.stat().st_size - 1)
    assert next(chunks)["id"].tolist() == ["frames@0", "frames@1"]
    with pytest.raises(ValueError, match="max_bytes"):
        list(chunks)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_text_blocks_split_no_character(tmp_path, monkeypatch, encoding):
    monkeypatch.setattr(_source, "_READ_BYTES", 7)
    monkeypatch.setattr(_source, "_TEXT_BLOCK_BYTES", 10)
    (tmp_path / "a.xyz").write_bytes((20 * "1\r\nname=Åé\r\nH 0 0 0\r\n").encode(encoding))
    assert read_structures(tmp_path)["name"].tolist() == 20 * ["Åé"]


def test_label_errors_precede_the_first_chunk(tmp_path):
    for name in "metals", "oxides":
        (tmp_path / name).mkdir()
        bulk("Cu").write(tmp_path / name / "1.vasp")
    chunks = iter_structure_tables(tmp_path, chunk_size=1, labels=pd.DataFrame({"id": [1], "K": 5}))
    with pytest.raises(ValueError, match="matches both"):
        next(chunks)


def test_truncated_trajectory_keeps_its_complete_frames(directory):
    path = directory / "frames.extxyz"
    path.write_text(path.read_text() + "2\ncomment\nCu 0 0 0\n")
    with pytest.warns(UserWarning, match=r"frames.extxyz@7: the frame at line 22 has fewer"):
        assert len(read_structures(path, on_error="skip")) == 7
