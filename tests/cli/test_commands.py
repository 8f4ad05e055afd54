import csv
import io
import re
import subprocess
import sys
from pathlib import Path

import ase.io
import numpy as np
import pandas as pd
import pyarrow.csv
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline

from rosa_sklearn import (
    CooperativeEnsembleRegressor,
    ROSAFeaturizer,
    StructureRegressor,
    SymmetryFunctionFeaturizer,
    load_model,
    make_featurizer,
    read_structures,
    ready_models,
    save_model,
)
from rosa_sklearn.cli import _training
from tests.cli.samples import SIZES, TEMPERATURES, parse_csv
from tools.make_fixtures import compute_thermal_expansion, make_rock_salt


@pytest.fixture
def fast_regressor(monkeypatch):
    """One nearest neighbour: fast, and the most sensitive to leakage."""

    def create_regressor(**_):
        members = [("neighbour", KNeighborsRegressor(1))]
        ensemble = CooperativeEnsembleRegressor(members, random_state=0)
        return StructureRegressor(SymmetryFunctionFeaturizer(), ensemble, target="plain")

    monkeypatch.setattr(_training, "make_regressor", create_regressor)


def test_ready_models_share_one_table(run_command):
    status, output, _ = run_command("predict band_gap is_metal cifs/s05.cif")
    [row] = parse_csv(output).to_dict("records")
    assert status == 0
    assert row["band_gap_eV_low"] < row["band_gap_eV"] < row["band_gap_eV_high"]
    assert (round(row["band_gap_eV"]) in (4, 5), row["is_metal"]) == (True, False)
    assert run_command("predict all cifs/s05.cif")[1].count("_familiar") == len(ready_models())


def test_a_path_takes_precedence_over_a_ready_model_name(run_command, fast_regressor):
    run_command("train cifs --labels labels.csv --target size --output band_gap")
    Path("cifs").rename("is_metal")
    table = parse_csv(run_command("predict band_gap is_metal")[1])
    assert (len(table), table.columns[2]) == (12, "size")


def test_invalid_model_arguments_are_explained(run_command):
    assert "nor a ready model: band_gap, is_metal" in run_command("predict bandgap cifs")[2]
    assert "name the structure files" in run_command("predict band_gap is_metal")[2]


def test_help_imports_nothing_heavy():
    code = "import sys, rosa_sklearn.cli._commands; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "typer" in modules
    assert not {"numpy", "sklearn", "fastapi"} & set(modules)


@pytest.mark.parametrize(
    ("name", "read"), [("out.csv", pd.read_csv), ("out.parquet", pd.read_parquet)]
)
def test_featurize_matches_the_library(run_command, name, read):
    assert run_command(f"featurize cifs --labels labels.csv --output {name}")[0] == 0
    featurizer, table = make_featurizer(), read(name)
    expected = featurizer.fit_transform(read_structures("cifs")["structure"])
    assert_allclose(table[featurizer.get_feature_names_out()], expected)
    assert_allclose(table["T"], TEMPERATURES)
    assert list(Path("cache").rglob("*.rows"))


def test_every_invalid_file_is_named_and_the_rest_is_written(run_command):
    for number in range(11):
        Path(f"cifs/broken{number}.cif").write_text("no crystal")
    Path("cifs/crowded.xyz").write_text("2\n\nH 0 0 0\nH 0 0 0.1\n")
    Path("cifs/ion.xyz").write_text("1\ncharge=1\nH 0 0 0\n")
    status, _, errors = run_command("featurize cifs -o out.csv")
    assert status == 3
    assert len(re.findall(r"broken\d+\.cif", errors)) == 11
    assert re.search(r"crowded\.xyz\): atoms 0 \(H\) and 1 \(H\) overlap", errors)
    assert re.search(r"ion\.xyz\): .*charge.*1", errors)
    assert pd.read_csv("out.csv")["id"].tolist() == [f"s{number:02}" for number in range(12)]


def test_a_cache_that_cannot_be_written_issues_one_warning(run_command):
    status, _, errors = run_command("featurize cifs -o out.csv --cache labels.csv")
    assert (status, errors.count("Warning"), len(pd.read_csv("out.csv"))) == (0, 1, 12)


@pytest.mark.usefixtures("empty_cache")
def test_out_of_memory_skips_the_structure_and_names_its_size(run_command, monkeypatch):
    make_rock_salt("MgO", 4.0).repeat(2).write("cifs/large.vasp")
    compute_row = SymmetryFunctionFeaturizer.compute_row

    def allocate_for_large_cells(featurizer, geometry):
        return np.empty(2**58) if len(geometry.numbers) > 8 else compute_row(featurizer, geometry)

    monkeypatch.setattr(SymmetryFunctionFeaturizer, "compute_row", allocate_for_large_cells)
    status, _, errors = run_command("featurize cifs/large.vasp cifs/s00.cif -o out.csv")
    assert (status, len(pd.read_csv("out.csv"))) == (3, 1)
    assert "large.vasp): out of memory for a structure of 16 atoms in a cell of 128 Å³" in errors


def test_atoms_without_a_position_need_the_option(run_command):
    text = Path("cifs/s00.cif").read_text()
    Path("wet.cif").write_text(re.sub(r'(_chemical_formula_sum +)".*"', r'\1"H2 Mg O"', text))
    status, _, errors = run_command("featurize wet.cif -o out.csv")
    assert (status, "--allow-missing-atoms" in errors) == (1, True)
    assert run_command("featurize wet.cif -o out.csv --allow-missing-atoms")[0] == 0


def test_train_then_predict(run_command):
    Path("cifs/s99.xyz").write_text("1\ncharge=1\nH 0 0 0\n")
    with Path("labels.csv").open("a") as labels:
        labels.write("s99,5,4.0,tight,0\n")
    status, report, errors = run_command(
        "train cifs --labels labels.csv --target size --input T --form log -o m"
    )
    assert load_model("m").target_ == "log"
    assert (status, "Skipped s99" in errors) == (3, True)
    held_out = load_model("m").held_out_predictions_
    mae = abs(held_out - compute_thermal_expansion(SIZES, TEMPERATURES)).mean()
    assert float(re.search(r"MAE (\S+),", report)[1]) == pytest.approx(mae, rel=1e-3)

    make_rock_salt("MgO", 4.33).write("new.cif")
    assert run_command("predict m new.cif --set T=400 --output out.csv") == (0, "", "")
    [row] = pd.read_csv("out.csv").to_dict("records")
    assert list(row) == [
        "id",
        "file",
        "T",
        "size",
        "size_low",
        "size_high",
        "size_familiar",
        "size_reason",
        "size_nearest",
        "size_nearest_formula",
        "size_nearest_label",
    ]
    assert (row["size_familiar"], row["size_nearest"][:2]) == (True, "s0")
    assert row["size_low"] < row["size"] < row["size_high"]
    assert row["size"] == pytest.approx(compute_thermal_expansion(4.33, 400), abs=0.08)

    make_rock_salt("CaO", 4.8).write("other.cif")
    status, output, errors = run_command("predict m other.cif --set T=2000 --coverage 0.99")
    [row] = parse_csv(output).to_dict("records")
    assert (status, row["size_familiar"], row["size_high"]) == (0, False, np.inf)
    assert all(words in errors for words in ["no Ca", "0 to 900", "intervals are unlimited"])
    assert "--set T=VALUE" in run_command("predict m new.cif")[2]
    assert "must be a number" in run_command("predict m new.cif --set T=1,5")[2]


@pytest.mark.usefixtures("fast_regressor")
def test_groups_keep_near_duplicates_out_of_the_held_out_error(run_command):
    frames = []
    for family, noise in enumerate(np.random.default_rng(1).normal(size=12)):
        for copy_index in range(4):
            frames.append(make_rock_salt("MgO", SIZES[family] + 1e-4 * copy_index))
            frames[-1].info = {"noise": noise, "family": f"f{family}"}
    ase.io.write("data.extxyz.gz", frames)
    reports = [
        run_command(f"train data.extxyz.gz --target noise -o m {g}")[1]
        for g in ("--group id", "--group family", "")
    ]
    leaked, *grouped = (float(re.search(r"R2 (\S+)", report)[1]) for report in reports)
    assert leaked > 0.9 > 0.2 > max(grouped)
    assert "in 12 groups of near-duplicates" in reports[2]


@pytest.mark.usefixtures("fast_regressor")
def test_several_targets_with_missing_labels(run_command):
    labels = pd.read_csv("labels.csv")
    labels.loc[0, "size"] = labels.loc[1, "T"] = None
    labels.to_csv("labels.csv", index=False)
    status, report, _ = run_command("train cifs --labels labels.csv --target size --target T -o m")
    assert (status, re.findall(r"for (\w+): .* on (\d+) rows", report)) == (
        0,
        [("size", "11"), ("T", "11")],
    )
    table = parse_csv(run_command("predict m cifs")[1])
    assert_allclose(table[["size", "T"]], load_model("m").predict(sorted(Path("cifs").iterdir())))
    assert {"size_high", "T", "T_low", "T_familiar"} <= set(table)


def test_several_targets_of_classes(run_command):
    status, report, _ = run_command(
        "train cifs --labels labels.csv --target kind --target pair -o m"
    )
    assert (status, report.count("balanced accuracy")) == (0, 2)
    table = parse_csv(run_command("predict m cifs/s00.cif")[1])
    assert (table["kind"][0], table["pair"][0]) == ("tight", 0)


@pytest.mark.usefixtures("fast_regressor")
def test_one_string_does_not_make_a_numeric_target_categorical(run_command):
    labels = pd.read_csv("labels.csv", dtype=str)
    labels.loc[3, "size"], labels.loc[4, "size"] = "failed", None
    labels.to_csv("labels.csv", index=False)
    status, report, errors = run_command("train cifs --labels labels.csv --target Size -o m")
    assert (status, "on 10 rows" in report) == (3, True)
    assert "s03.cif): Size is 'failed'" in errors
    assert "1 of 12 structures have no Size: s04 (cifs/s04.cif)" in errors


def test_one_string_does_not_make_a_binary_target_numeric(run_command):
    labels = pd.read_csv("labels.csv", dtype=str)
    labels.loc[3, "pair"] = "unsure"
    labels.to_csv("labels.csv", index=False)
    status, report, errors = run_command("train cifs --labels labels.csv --target pair -o m")
    assert (status, "accuracy" in report, "pair is 'unsure'" in errors) == (3, True, True)
    assert load_model("m").classes_.tolist() == [0, 1]


@pytest.mark.usefixtures("disabled_cache")
def test_predictions_stay_with_their_files_when_some_are_skipped(run_command, monkeypatch):
    structures = read_structures("cifs")["structure"]
    model = StructureRegressor(make_featurizer(), Ridge(), target="plain", extensive=True)
    save_model(model.fit(structures, SIZES), "m")
    expected = model.predict(structures)
    Path("cifs/s03x.xyz").write_text("1\ncharge=1\nH 0 0 0\n")  # only ROSA rejects it
    formulas, compute = [], ROSAFeaturizer.compute_row
    monkeypatch.setattr(
        ROSAFeaturizer, "compute_row", lambda f, g: formulas.append(g.formula) or compute(f, g)
    )
    status, output, _ = run_command("predict m cifs")
    assert (status, formulas.count("MgO")) == (
        3,
        12 + 2,
    )  # the self-check has one, and two featurizers
    assert_allclose(parse_csv(output)["prediction"], expected)


def test_classes_and_text_that_looks_like_a_formula(run_command):
    status, report, _ = run_command("train cifs --labels labels.csv --target kind -o m")
    assert status == 0
    assert float(re.search(r"accuracy (\S+),", report)[1]) > 0.7
    make_rock_salt("MgO", 4.55).write("=1+1.cif")
    [row] = csv.DictReader(io.StringIO(run_command("predict m =1+1.cif")[1]))
    assert (row["id"], row["file"], row["kind"]) == ("'=1+1", "'=1+1.cif", "'=wide")
    assert float(row["kind_probability_=wide"]) > 0.5


def test_a_pipeline_from_python_predicts_too(run_command):
    structures = read_structures("cifs")["structure"]
    model = make_pipeline(SymmetryFunctionFeaturizer(), Ridge()).fit(structures, -SIZES)
    save_model(model, "m.csv", target="@size")
    table = parse_csv(run_command("predict m.csv cifs")[1])
    assert_allclose(table["'@size"], model.predict(structures))
    assert "overwrite the input m.csv" in run_command("predict m.csv cifs -o m.csv")[2]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("featurize missing -o out.csv", "no file or directory missing"),
        ("featurize cifs -o out.xlsx", "end in .csv or .parquet"),
        ("featurize cifs -o missing/out.csv", "no directory"),
        ("featurize cifs --labels labels.csv -o cifs/../labels.csv", "overwrite the input"),
        ("train cifs --labels labels.csv --target size -o cifs/s00.cif", "overwrite the input"),
        ("train cifs --labels labels.csv --target size -o cifs", "is a directory"),
        ("train cifs --labels labels.csv --target gap -o m", "Found: 'T', 'size'"),
        ("train cifs --labels labels.csv --target T --input T -o m", "both the target and"),
        ("train cifs --labels labels.csv --target T --input kind -o m", "holds no numbers"),
        ("train cifs --labels labels.csv --target T --group pair -o m", "at least 5 values"),
        ("train cifs --labels labels.csv --target T --minimum 1 -o m", "has T = 0, beyond"),
        ("train cifs --labels labels.csv --target T --target kind -o m", "a model for each"),
        ("train cifs --target T --target T_low -o m", "Rename it"),
        ("train cifs --target id -o m", "seldom repeats"),
        ("predict labels.csv cifs", "not a rosa-sklearn model file"),
    ],
)
def test_errors_are_one_line_and_change_nothing(run_command, command, cause):
    def read_all_files():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    before = read_all_files()
    status, output, errors = run_command(command)
    assert (status, output, errors.count("\n")) == (1, "", 1)
    assert cause in errors
    assert read_all_files() == before


def test_a_failed_write_keeps_the_old_output(run_command, monkeypatch):
    def raise_disk_full(_, file, *options):
        file.write(b"half")
        raise OSError("No space left on device")

    Path("out.csv").write_text("old")
    monkeypatch.setattr(pyarrow.csv, "write_csv", raise_disk_full)
    assert run_command("featurize cifs/s00.cif -o out.csv")[0] == 1
    assert Path("out.csv").read_text() == "old"
    assert not list(Path().glob(".*"))


def test_sites_are_learnt_from_per_atom_columns_or_a_site_label(run_command):
    frames = [make_rock_salt("MgO", a) for a in SIZES]
    for number, (atoms, a) in enumerate(zip(frames, SIZES, strict=True)):
        atoms.set_array("energy_eV", np.where(atoms.numbers == 8, 2 * a, np.nan))
        atoms.info["size"] = a
        atoms.info["which"] = 1 if number else 5
    ase.io.write("oxides.extxyz", frames)
    status, output, errors = run_command(
        "train oxides.extxyz --sites --target energy_eV -o e.model"
    )
    assert (status, "12 sites" in errors, "keep each structure whole" in output) == (0, True, True)

    predictions = parse_csv(run_command("predict e.model cifs/s05.cif")[1])
    assert predictions[["site", "energy_eV_familiar"]].to_numpy().tolist() == [
        [0, False],
        [1, True],
    ]
    assert predictions["energy_eV"][1] == pytest.approx(2 * SIZES[5], abs=0.02)
    selected = parse_csv(run_command("predict e.model cifs/s05.cif --set site=1")[1])
    assert_allclose(selected[["site", "energy_eV"]], predictions[["site", "energy_eV"]][1:])

    status, _, errors = run_command("train oxides.extxyz --sites --target size -o size.model")
    assert (status, "one value for each structure" in errors) == (1, True)
    Path("named.extxyz").write_text(Path("oxides.extxyz").read_text().replace("which=", "site="))
    status, _, errors = run_command("train named.extxyz --sites --target size -o size.model")
    assert (status, "site 5: there is no site 5" in errors, "11 sites" in errors) == (3, True, True)
