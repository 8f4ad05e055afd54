import gzip
import io
import tarfile
import zipfile

import pytest
from ase.build import bulk

from rosa_sklearn import read_structures
from rosa_sklearn.io import SizeLimitError, iter_structure_tables
from rosa_sklearn.io.files import _source
from tests.io.files.calculation_texts import OUTCAR


def format_poscar(symbol):
    stream = io.StringIO()
    bulk(symbol).write(stream, format="vasp")
    return stream.getvalue().encode()


def write_archive(path, members):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        return path
    compression = {".tar": "", ".tgz": "gz"}.get(path.suffix, path.suffix[1:])
    with tarfile.open(path, f"w:{compression}") as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return path


@pytest.mark.parametrize("suffix", ["zip", "tar", "tgz", "tar.gz", "tar.bz2", "tar.xz", "tar.zst"])
def test_archive_is_searched_like_a_directory(tmp_path, suffix):
    members = {
        "./set/1.vasp": format_poscar("Cu"),
        "set/2.vasp.gz": gzip.compress(format_poscar("Al")),
        "set/run/CONTCAR": format_poscar("Si"),
        "set/run/OUTCAR": OUTCAR.encode(),
        "set/README.md": b"notes",
        "set/id_prop.csv": b"1,0.5\n2,1.5\nrun,2.5\n",
        "set/atom_init.json": b'{"1": [0]}',
        "set/._1.vasp": b"\0\5",
        "__MACOSX/set/1.vasp": b"\0\5",
    }
    path = write_archive(tmp_path / f"a.{suffix}", members)
    (tmp_path / "labels.csv").write_text("id,gap\nrun,3\n2,2\nset/1.vasp,1\n")
    for source in path, tmp_path:
        table = read_structures(source, labels=tmp_path / "labels.csv")
        assert [str(atoms.symbols) for atoms in table["structure"]] == ["Cu", "Al", "Si2"]
        assert table[["id", "gap"]].values.tolist() == [["1", 1], ["2", 2], ["run", 3]]
        assert table["file"][0] == str(path / "set/1.vasp")
    assert {file.name for file in tmp_path.iterdir()} == {path.name, "labels.csv"}


@pytest.mark.parametrize("name", ["a.zip", "a.tar"])
def test_unreadable_members_are_named_and_skipped(tmp_path, name):
    members = {"bad.cif": b"text", "b.xyz.gz": b"text", "c.zip": b"", "d.vasp": format_poscar("Cu")}
    path = write_archive(tmp_path / name, members)
    with pytest.raises(ValueError, match=rf'{name}.bad.cif: .*on_error="skip"'):
        read_structures(path)
    with pytest.warns(UserWarning, match="Skipped 3 of 4"):
        table = read_structures(path, on_error="skip")
    assert table["id"].tolist() == ["d"]
    assert list(table.attrs["unreadable"]) == [str(path / member) for member in list(members)[:3]]


def test_archive_without_structures_is_skipped_only_by_a_search(tmp_path):
    path = write_archive(tmp_path / "plots.zip", {"a.png": b"image", "a.csv": b"x,y\n1,2\n"})
    bulk("Cu").write(tmp_path / "a.vasp")
    assert read_structures(tmp_path)["id"].tolist() == ["a"]
    with pytest.raises(ValueError, match=r"plots.zip: the archive contains no structure file"):
        read_structures(path)


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz"])
def test_truncated_archive_is_rejected(tmp_path, name):
    members = {f"{symbol}.vasp": format_poscar(symbol) for symbol in ("Cu", "Al", "Si")}
    path = write_archive(tmp_path / name, members)
    content = path.read_bytes()
    path.write_bytes(content[: min(len(content) // 2, 1600)])
    with pytest.raises(ValueError, match=f"{name}.* truncated"):
        read_structures(tmp_path)


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz"])
def test_size_limits_apply_to_the_sum_of_the_members(tmp_path, monkeypatch, name):
    content = gzip.compress(format_poscar("Cu") + b"\n" * 20_000)
    path = write_archive(tmp_path / name, {f"{index}.vasp.gz": content for index in range(5)})
    assert len(next(iter_structure_tables(path, max_bytes=110_000))) == 5
    with pytest.raises(SizeLimitError, match="max_bytes=50,000"):
        next(iter_structure_tables(path, max_bytes=50_000, on_error="skip"))
    monkeypatch.setattr(_source, "MAX_FILE_BYTES", 50_000)
    with pytest.raises(ValueError, match="over 50,000 bytes"):
        read_structures(path)


def test_zip_with_an_excessive_compression_ratio_is_rejected(tmp_path):
    with pytest.raises(ValueError, match="over 200 times its size"):
        read_structures(write_archive(tmp_path / "a.zip", {"a.xyz": b"\n" * 10**7}))
