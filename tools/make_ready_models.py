"""Train the ready models, and write them with their cards.

Run ``python -m tools.make_ready_models DATA_DIRECTORY [--parts NAME ...]``, with the data that
docs/benchmarks.md describes. Only the Materials Project's sets are read, whose licence (CC BY 4.0)
allows redistributing the models. Each model is scored, as saved, on rows that it never saw.

With ``--domain-only``, nothing is trained and no prediction changes: each file only gets the
parts of its applicability domain that need no descriptors.
"""

import json
from typing import NamedTuple

import numpy as np
import pandas as pd
from ase.build import bulk

from benchmarks._common import OUTPUT_DIRECTORY, build_argument_parser, load_dataset
from rosa_sklearn import (
    load_model,
    make_classifier,
    make_cohort,
    make_regressor,
    ready_model,
    save_model,
)
from rosa_sklearn._nesting import find_nested_instances
from rosa_sklearn.discovery._ready import CARDS_FILE, READY_DIRECTORY
from rosa_sklearn.io import extract_geometry
from rosa_sklearn.learners import GatedNetwork, GraphNetwork
from rosa_sklearn.models import ExcludedClass
from rosa_sklearn.models._dataset import make_dataset_without_descriptors
from rosa_sklearn.models._structure_types import count_rare_types

PREDICTIONS_FILE = READY_DIRECTORY.parents[2] / "tests" / "fixtures" / "ready_answers.json"
CACHE_DIRECTORY = OUTPUT_DIRECTORY / "features"
MAX_METAL_GAP = 0.1  # eV
POINT_RESOLUTION = 0.25  # the applicability domain's distances are twenty times this
SIGNIFICANT_DIGITS = 4  # of `nearest_label` and of the cards
MAX_ERROR_RATIO = 1.1  # relative to the error of the full default model
METAL_REASON = "The structure is predicted to be a metal, so a refractive index is not applicable."

PROJECT = "Materials Project (CC BY 4.0): Jain et al., APL Mater. 1, 011002 (2013)"
MATBENCH = "as in Matbench: Dunn et al., npj Comput. Mater. 6, 138 (2020)."
SOURCES = {
    "mp_gap_eform": f"{PROJECT}, as selected by Das et al., npj Comput. Mater. 8, 43 (2022).",
    "matbench_log_kvrh_gvrh": f"{PROJECT}; de Jong et al., Sci. Data 2, 150009 (2015); {MATBENCH}",
    "matbench_dielectric": f"{PROJECT}; {MATBENCH}",
}
PBE = "The labels are from DFT: PBE, with a Hubbard U for some oxides and fluorides."


class Recipe(NamedTuple):
    dataset: str
    label: str
    unit: str
    meaning: str
    theory: str = PBE
    bounds: tuple | None = None
    excludes_metals: bool = False


ELASTIC = "matbench_log_kvrh_gvrh"
RECIPES = {
    "band_gap": Recipe(
        "mp_gap_eform",
        "band_gap_eV",
        "eV",
        "The band gap, in eV.",
        f"{PBE} A PBE gap is not a measured one, which is usually larger.",
        (0, None),
    ),
    "is_metal": Recipe(
        "mp_gap_eform",
        "band_gap_eV",
        "",
        f"Whether the band gap is {MAX_METAL_GAP} eV or less.",
        f"{PBE} PBE makes metals of some semiconductors, such as Ge.",
    ),
    "formation_energy": Recipe(
        "mp_gap_eform",
        "formation_energy_eV_atom",
        "eV/atom",
        "The energy of formation from the elements, in eV/atom.",
        f"{PBE} A negative value does not mean that the crystal is stable against other compounds.",
    ),
    "bulk_modulus": Recipe(
        ELASTIC,
        "log10_K_VRH",
        "GPa",
        "The bulk modulus (Voigt-Reuss-Hill mean), in GPa.",
        PBE,
        (0, None),
    ),
    "shear_modulus": Recipe(
        ELASTIC,
        "log10_G_VRH",
        "GPa",
        "The shear modulus (Voigt-Reuss-Hill mean), in GPa.",
        PBE,
        (0, None),
    ),
    "refractive_index": Recipe(
        "matbench_dielectric",
        "refractive_index",
        "",
        "The refractive index at long wavelengths. It has no meaning for a metal.",
        f"{PBE} Their gaps are too small, so their indices tend to be too large.",
        (1, None),
        excludes_metals=True,
    ),
}


def predict_reference_crystals(model):
    """Return predictions that, once recorded, show whether the descriptors have changed since."""
    crystals = [
        bulk("Si"),
        bulk("Fe"),
        bulk("NiO", "rocksalt", a=4.2),
        bulk("SrO", "rocksalt", a=5.2),
        bulk("CeO2", "fluorite", a=5.47),
        bulk("ZnO", "wurtzite", a=3.29, c=5.31),
    ]
    is_classifier = hasattr(model, "predict_proba")
    return model.assess(crystals)["probability_True" if is_classifier else "prediction"].tolist()


def load_splits(data_directory, name):
    """Return (structures, labels) of the training rows and of the test rows."""
    recipe = RECIPES[name]
    table = load_dataset(data_directory, recipe.dataset).set_index("source_id")
    y = table[recipe.label]
    if recipe.label.startswith("log10"):
        y = 10**y
    elif name == "is_metal":
        y = y <= MAX_METAL_GAP
    is_test = table["split"] == "test" if "split" in table else table["test_fold"] == 0
    return [(table["structure"][mask], y[mask]) for mask in (~is_test, is_test)]


def make_default_model(name):
    if name == "is_metal":
        return make_classifier(random_state=0, memory=CACHE_DIRECTORY)
    return make_regressor(bounds=RECIPES[name].bounds, random_state=0, memory=CACHE_DIRECTORY)


def make_compact_model(name, row_count):
    """Omit the Gaussian processes, which store every training row, and use smaller trees."""
    model = make_default_model(name)
    if name == "is_metal":
        model.estimator.set_params(n_estimators=400, max_depth=6, learning_rate=0.08)
        return model
    cohort = dict(make_cohort("default", row_count))
    cohort["xgboost"].set_params(n_estimators=700, max_depth=6)
    members = [(member, cohort[member]) for member in ("xgboost", "network")]
    return model.set_params(estimator__estimators=members)


def quantize_model(model):
    """Convert the largest arrays of a fitted model to half precision or coarser."""
    for network in find_nested_instances(model, GraphNetwork):
        network.matrices_ = {name: x.astype("f2") for name, x in network.matrices_.items()}
    members = getattr(model.estimator_, "named_estimators_", None)
    for network in find_nested_instances(members, GatedNetwork):
        network.coefs_ = [x.astype("f2") for x in network.coefs_]
    rounded = np.round(model.domain_.points_ / POINT_RESOLUTION) * POINT_RESOLUTION
    model.domain_.points_ = (rounded + 0).astype("f2")  # adding 0 turns -0.0 into 0.0
    for nested in find_nested_instances(model, object):
        if getattr(nested, "__dict__", {}).get("held_out_predictions_") is not None:
            nested.held_out_predictions_ = nested.held_out_predictions_.astype("f2")
    if report := getattr(model.estimator_, "_report", None):
        report["predictions"]["data"] = report["predictions"]["data"].astype("f2")


def complete_domain(model, name, structures, y):
    """Record the training rows' types, formulas and labels, and whether metals are excluded."""
    domain, is_used = model.domain_, model.groups_ >= 0
    if len(y) != len(is_used) or y.index[is_used].tolist() != domain.row_labels_:
        raise ValueError(f"The data are not the training rows of {name}.")
    geometries = list(map(extract_geometry, structures[is_used]))
    dataset = make_dataset_without_descriptors(geometries, np.empty((len(geometries), 0)))
    # With no gap descriptor, metals are left to the more accurate classifier below.
    domain.gap_index_ = None
    domain.rare_type_counts_ = count_rare_types(dataset, model.groups_[is_used], None)
    domain.formulas_ = dataset.format_formulas()
    labels = y[is_used] if y.dtype == bool else y[is_used].map(round_significant)
    domain.target_values_ = labels.to_numpy()
    if RECIPES[name].excludes_metals:
        classifier = ready_model("is_metal")
        if classifier.descriptor_names_ != model.descriptor_names_:
            raise ValueError(f"is_metal and {name} have different descriptors. Train both again.")
        # Its networks would add over 1 MB, and change under 1% of these verdicts.
        domain.excluded_classes_ = [ExcludedClass(classifier.estimator_, 0.5, METAL_REASON)]


def round_significant(value):
    return float(f"{value:.{SIGNIFICANT_DIGITS}g}")


def score_model(model, X, y):
    table = model.assess(X)
    if y.dtype == bool:
        return {"measure": "share of wrong answers", "error": (table["prediction"] != y).mean()}
    errors, is_covered = abs(table["prediction"] - y), y.between(table["low"], table["high"])
    return {"measure": "mean absolute error", "error": errors.mean(), "coverage": is_covered.mean()}


def write_model(model, name):
    """Write the file, and return the model that it loads as."""
    path = READY_DIRECTORY / f"{name}.model"
    save_model(model, path, target=f"{name}_{RECIPES[name].unit}".strip("_").replace("/", "_"))
    return load_model(path, memory=CACHE_DIRECTORY)


def train_model(data_directory, name):
    """Write the model, its card and its reference predictions."""
    recipe, (training, test) = RECIPES[name], load_splits(data_directory, name)
    model = make_compact_model(name, len(training[1])).fit(*training)
    quantize_model(model)
    complete_domain(model, name, *training)
    model = write_model(model, name)
    card = {
        "meaning": recipe.meaning,
        "unit": recipe.unit,
        "theory": recipe.theory,
        "data": SOURCES[recipe.dataset],
        "training_rows": int(np.sum(model.groups_ >= 0)),
        "test_rows": len(test[1]),
        **score_model(model, *test),
        "full_default_error": score_model(make_default_model(name).fit(*training), *test)["error"],
    }
    card = {key: round_significant(x) if isinstance(x, float) else x for key, x in card.items()}
    update_json_entry(CARDS_FILE, name, card)
    update_json_entry(PREDICTIONS_FILE, name, predict_reference_crystals(model))
    print(name, pd.Series(card).iloc[4:].to_dict(), flush=True)
    if card["error"] > MAX_ERROR_RATIO * card["full_default_error"]:
        print(f"{name} has over {MAX_ERROR_RATIO} times the error of the full default model.")


def update_domain(data_directory, name):
    model = ready_model(name)
    expected = predict_reference_crystals(model)
    complete_domain(model, name, *load_splits(data_directory, name)[0])
    np.testing.assert_array_equal(predict_reference_crystals(write_model(model, name)), expected)
    print(name, model.domain_.rare_type_counts_, flush=True)


def update_json_entry(path, name, entry):
    entries = (json.loads(path.read_text("utf-8")) if path.exists() else {}) | {name: entry}
    ordered = {name: entries[name] for name in RECIPES if name in entries}
    path.write_text(json.dumps(ordered, indent=1) + "\n", "utf-8")


def main():
    parser = build_argument_parser(__doc__, RECIPES)
    parser.add_argument("--domain-only", action="store_true", help="update files without training")
    options = parser.parse_args()
    for name in options.parts:
        (update_domain if options.domain_only else train_model)(options.data, name)


if __name__ == "__main__":
    main()
