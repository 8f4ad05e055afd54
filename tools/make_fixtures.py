"""Write the model files of the current format to ``tests/fixtures/``.

Run ``python -m tools.make_fixtures [--definition N]``. Later releases must open what a release has
written, so the directory of a released format never changes, and neither does ``cache/``.
"""

import argparse
import json
import shutil
from pathlib import Path
from typing import Any

import ase.io
import numpy as np
import pandas as pd
from ase import Atoms
from ase.collections import dcdft
from ase.symbols import string2symbols
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import RandomForestRegressor
from sklearn.pipeline import make_pipeline

from rosa_sklearn import BACDFeaturizer, make_classifier, make_regressor, save_model
from rosa_sklearn._nesting import find_nested_instances
from rosa_sklearn.electronic import LATEST_DEFINITION
from rosa_sklearn.featurizers import StructureFeaturizer
from rosa_sklearn.persistence import FORMAT_VERSION, get_extra_inputs, get_site_column

FIXTURES = Path(__file__).parents[1] / "tests" / "fixtures"
CACHE = FIXTURES / "cache"
METALS = string2symbols("AlCuAgAuPdPtNiRhIrCaSrPbLiNaKVNbMoWTa")


def make_rock_salt(symbols: str, a: float) -> Atoms:
    """Build the crystal by exact arithmetic, since a cache key is a digest of every bit."""
    cell = a / 2 * (1 - np.eye(3))
    return Atoms(symbols, [(0, 0, 0), (a / 2, 0, 0)], cell=cell, pbc=True)


def compute_thermal_expansion(a: float, temperature: float) -> float:
    """Return a synthetic target: the lattice constant after thermal expansion."""
    return a * (1 + 1e-4 * temperature)


CACHED_STRUCTURES = [make_rock_salt("MgO", 4.25), make_rock_salt("LiF", 4.0)]


def compute_predictions(model: Any, directory: Path) -> list:
    """Return an entry of ``predictions.json``: predictions, or the first class's probabilities."""
    X = ase.io.read(directory / "structures.extxyz", ":")
    columns = dict.fromkeys(get_extra_inputs(model), np.linspace(100, 900, len(X)))
    if site_column := get_site_column(model):
        columns[site_column] = np.zeros(len(X), int)
    if columns:
        X = _make_table(X, **columns)
    is_classifier = hasattr(model, "predict_proba")
    return (model.predict_proba(X)[:, 0] if is_classifier else model.predict(X)).tolist()


def _make_table(structures: list[Atoms], **columns: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame({"structure": np.fromiter(structures, object), **columns})


def _define_fixtures() -> dict[str, tuple[Any, Any, Any]]:
    """Return each fixture's unfitted model, X and y."""
    crystals = [dcdft[symbol] for symbol in METALS]
    labels = pd.DataFrame([dcdft.data[symbol] for symbol in METALS])[["wien2k_B", "wien2k_volume"]]
    moduli = labels["wien2k_B"].to_numpy()
    temperatures = np.random.default_rng(0).permutation(np.linspace(0, 900, len(crystals)))
    heated = _make_table(crystals, temperature_K=temperatures)
    # With these parameters, the fitted ensemble keeps every member.
    all_members = make_regressor(random_state=0).set_params(
        target="residual",
        estimator__early_stopping=False,
        estimator__max_error_ratio=np.inf,
        estimator__max_correlation=1.0,
        estimator__stack="least_squares",
    )
    several_targets = make_regressor(bounds={"wien2k_B": (0, None)}, random_state=0)
    several_targets.set_params(estimator__estimators=[("mean", DummyRegressor())])
    # Classes of unequal size have an intercept each.
    stiffness = np.array(["soft", "medium", "stiff"])[np.digitize(moduli, [60, 290])]
    classifier = make_classifier(random_state=0).set_params(estimator__n_estimators=40)
    forest = make_pipeline(BACDFeaturizer(), RandomForestRegressor(8, random_state=0))
    return {
        "default": (all_members, heated, moduli - 0.02 * temperatures),
        "targets": (several_targets, crystals, labels),
        "classifier": (classifier, crystals, stiffness),
        "forest": (forest, crystals, moduli),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--definition", type=int, default=LATEST_DEFINITION)
    definition = parser.parse_args().definition
    directory = FIXTURES / f"format-{FORMAT_VERSION}"
    directory.mkdir(exist_ok=True)
    shutil.copy(FIXTURES / "format-2" / "structures.extxyz", directory)
    predictions = {}
    for name, (model, X, y) in _define_fixtures().items():
        for featurizer in find_nested_instances(model, StructureFeaturizer):
            if "definition" in featurizer.get_params():
                featurizer.set_params(definition=definition)
        save_model(model.fit(X, y), directory / f"{name}.model", X=X)
        predictions[name] = compute_predictions(model, directory)
    (directory / "predictions.json").write_text(json.dumps(predictions) + "\n")


if __name__ == "__main__":
    main()
