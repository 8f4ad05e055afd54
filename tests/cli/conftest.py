from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from rosa_sklearn import SymmetryFunctionFeaturizer, save_model
from rosa_sklearn.cli import main
from tests.cli.samples import SIZES, TEMPERATURES
from tests.models.samples import make_fast_regressor, make_table
from tools.make_fixtures import compute_thermal_expansion, make_rock_salt


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    """Run a command in a directory with cifs/ and labels.csv; return status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ROSA_SKLEARN_CACHE", str(tmp_path / "cache"))
    Path("cifs").mkdir()
    names = [f"s{index:02}" for index in range(12)]
    for name, a in zip(names, SIZES, strict=True):
        make_rock_salt("MgO", a).write(f"cifs/{name}.cif")
    labels = {
        "name": names,
        "T": TEMPERATURES,
        "size": compute_thermal_expansion(SIZES, TEMPERATURES),
    }
    labels |= {"kind": np.where(SIZES > 4.3, "=wide", "tight"), "pair": np.arange(12) // 6}
    pd.DataFrame(labels).to_csv("labels.csv", index=False)

    def run_command(command, *more_arguments):
        with pytest.raises(SystemExit) as exit_info:
            main([*command.split(), *map(str, more_arguments)])
        return exit_info.value.code, *capsys.readouterr()

    return run_command


@pytest.fixture(scope="session")
def size_model(tmp_path_factory):
    """The file of a cheap regressor of the lattice constant, with the extra input T."""
    X = make_table([make_rock_salt("MgO", a) for a in SIZES], T=TEMPERATURES)
    model = make_fast_regressor().fit(X, compute_thermal_expansion(SIZES, TEMPERATURES))
    save_model(model, path := tmp_path_factory.mktemp("models") / "size.model", target="size")
    return path


@pytest.fixture(scope="session")
def pipeline_model(tmp_path_factory):
    """The file of a cheap pipeline without extra inputs."""
    model = make_pipeline(SymmetryFunctionFeaturizer(), Ridge())
    model.fit([make_rock_salt("MgO", a) for a in SIZES], SIZES)
    save_model(model, path := tmp_path_factory.mktemp("models") / "pipeline.model")
    return path
