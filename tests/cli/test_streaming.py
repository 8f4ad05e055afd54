import gc
import weakref
from pathlib import Path
from zipfile import ZipFile

import ase.io
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from rosa_sklearn import load_model, read_structures
from rosa_sklearn.cli import _context
from rosa_sklearn.inference import ModelSet
from tests.cli.samples import SIZES, collect_format_files, parse_csv
from tools.make_fixtures import make_rock_salt


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(_context, "CHUNK_SIZE", 3)


def write_frames(path, infos):
    frames = [make_rock_salt("MgO", a) for a in SIZES]
    for atoms, info in zip(frames, infos, strict=True):
        atoms.info = info
    ase.io.write(path, frames)


def test_every_format_gives_the_predictions_of_the_library(run_command, pipeline_model, tmp_path):
    paths = collect_format_files(tmp_path)
    status, output, _ = run_command("predict", pipeline_model, *paths)
    table, expected = parse_csv(output), read_structures(paths)
    assert (status, table["id"].tolist()) == (0, expected["id"].tolist())
    assert_allclose(table["prediction"], load_model(pipeline_model).predict(expected["structure"]))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("command", ["predict", "featurize"])
def test_the_output_does_not_depend_on_the_chunk_size(
    run_command, size_model, monkeypatch, command, suffix
):
    with ZipFile("set.zip", "w") as archive:
        for index, path in enumerate(sorted(Path("cifs").iterdir())):
            archive.write(path, path.name)
            if index == 2:  # all of the second chunk fails, and a member is unreadable
                for number in range(3):
                    archive.writestr(f"overlap{number}.xyz", "2\n\nH 0 0 0\nH 0 0 0.1\n")
                archive.writestr("broken.cif", "no crystal")
    arguments = [size_model, "--set", "T=300"] if command == "predict" else []
    tables = []
    for chunk_size in 100, 3:
        monkeypatch.setattr(_context, "CHUNK_SIZE", chunk_size)
        status, _, errors = run_command(command, *arguments, "set.zip", "-o", f"out.{suffix}")
        assert (status, errors.count("set.zip/")) == (3, 4)
        tables.append(getattr(pd, f"read_{suffix}")(f"out.{suffix}"))
    assert len(tables[0]) == 12
    pd.testing.assert_frame_equal(*tables)


@pytest.mark.usefixtures("small_chunks")
def test_finished_chunks_are_released(run_command, pipeline_model, monkeypatch):
    references, live_counts, predict = [], [], ModelSet.predict

    def record_live_structures(self, inputs, coverage):
        references.extend(map(weakref.ref, inputs["structure"]))
        gc.collect()  # only reachable structures count
        live_counts.append(sum(reference() is not None for reference in references))
        return predict(self, inputs, coverage)

    monkeypatch.setattr(ModelSet, "predict", record_live_structures)
    assert run_command("predict", pipeline_model, "cifs")[0] == 0
    assert len(live_counts) == 4
    assert max(live_counts) <= 6  # this chunk and the previous one


@pytest.mark.usefixtures("small_chunks")
def test_a_late_chunk_without_an_input_skips_only_its_rows(run_command, size_model):
    write_frames("set.extxyz", [{"t": 300}] * 6 + [{}] * 3 + [{"t": "hot"}] * 3)
    status, output, errors = run_command("predict", size_model, "set.extxyz")
    assert (status, len(parse_csv(output)), errors.count("Using the label 't' as T")) == (3, 6, 1)
    assert (errors.count("T is missing"), errors.count("T is 'hot', not a number")) == (3, 3)


@pytest.mark.usefixtures("small_chunks", "disabled_cache")
def test_an_interrupted_run_resumes_from_the_cache(run_command, pipeline_model, monkeypatch):
    featurizer_class = type(load_model(pipeline_model)[0])
    compute_row, sizes = featurizer_class.compute_row, []

    def interrupt_once(self, geometry):
        if geometry.formula == "MgO" and geometry.cell[0, 0] == 0:  # not the self-check's crystal
            sizes.append(geometry.cell[0, 1])
            if len(sizes) == 8:
                raise KeyboardInterrupt
        return compute_row(self, geometry)

    monkeypatch.setattr(featurizer_class, "compute_row", interrupt_once)
    write_frames("set.extxyz", [{}] * 12)
    assert run_command("predict -o out.csv", pipeline_model, "set.extxyz")[0] == 130
    assert not Path("out.csv").exists()
    assert run_command("predict -o out.csv", pipeline_model, "set.extxyz")[0] == 0
    assert (len(pd.read_csv("out.csv")), len(sizes)) == (12, 13)
