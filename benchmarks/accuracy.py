"""The ROSA paper's experiments and Matbench phonons, for five sets of descriptors and models.

Run ``python -m benchmarks.accuracy DATA_DIRECTORY [--parts TASK ...]``. Descriptors and each fit's
scores are cached, so the command can be interrupted and resumed, or run in parallel on other parts.
"""

import json
import time
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
from ase.data import chemical_symbols
from sklearn.base import clone
from sklearn.metrics import mean_absolute_error, r2_score, roc_auc_score
from sklearn.model_selection import PredefinedSplit, ShuffleSplit

from benchmarks._common import OUTPUT_DIRECTORY, build_argument_parser, load_dataset, print_table
from rosa_sklearn import make_classifier, make_featurizer, make_regressor
from rosa_sklearn.featurizers._base import Column, StructureFeaturizer

FEATURE_CACHE, RESULTS_DIRECTORY = OUTPUT_DIRECTORY / "features", OUTPUT_DIRECTORY / "accuracy"
MODELS = ["Magpie", "BACD + G", "paper preset", "default descriptors", "full default"]
# A data set with fewer rows is also scored on extra random splits.
SMALL_SET_SIZE, EXTRA_SPLIT_COUNT = 2000, 3
NON_NEGATIVE = (0, None)


@dataclass
class Task:
    dataset: str
    label: str
    published: str = ""
    extra_columns: tuple[str, ...] = ()
    extensive: bool | str = "auto"
    bounds: tuple | None = None


PBE_GAP = ("gap_pbe_eV",)
TASKS = {
    "band_gap": Task("mp_gap_eform", "band_gap_eV", "0.22 (0.89)", bounds=NON_NEGATIVE),
    "metal": Task("mp_gap_eform", "band_gap_eV", "0.97"),
    "formation_energy": Task("mp_gap_eform", "formation_energy_eV_atom", "0.11 (0.97)"),
    "bulk_modulus": Task("mp_elastic", "K_VRH_GPa", "16 (0.86)"),
    "entropy": Task("petretto_phonons", "entropy_300K_J_molatom_K", "(0.85)"),
    "heat_capacity": Task("petretto_phonons", "heat_capacity_300K_J_molatom_K", "(0.85)"),
    "dielectric": Task("petretto_phonons", "eps_total", "(0.66)"),
    "qm9_gap": Task("qm9", "gap_eV", "0.15 (0.97)", bounds=NON_NEGATIVE),
    "qm9_polarisability": Task("qm9", "alpha_bohr3", extensive=True),
    "qm9_free_energy": Task("qm9", "G_298K_eV", extensive=True),
    "mof_gap": Task("qmof", "band_gap_eV", "(0.86)", bounds=NON_NEGATIVE),
    "carbon_energy": Task("carbon_amorphous", "energy_eV_atom", "(0.81)"),
    "2d_pbe_gap": Task("c2db", "gap_pbe_eV", bounds=NON_NEGATIVE),
    "2d_hse_gap": Task("c2db", "gap_hse_eV", "0.37 (0.86)", bounds=NON_NEGATIVE),
    "2d_hse_gap_from_pbe": Task("c2db", "gap_hse_eV", "0.24 (0.95)", PBE_GAP, bounds=NON_NEGATIVE),
    "2d_gw_gap": Task("c2db", "gap_gw_eV", "0.37 (0.93)", bounds=NON_NEGATIVE),
    "2d_gw_gap_from_pbe": Task("c2db", "gap_gw_eV", "0.24 (0.98)", PBE_GAP, bounds=NON_NEGATIVE),
    "2d_exciton_energy": Task("c2db", "exciton_binding_eV", "0.18 (0.90)", PBE_GAP),
    "matbench_phonons": Task("matbench_phonons", "last_phdos_peak_cm1", "28.76"),
}


@cache
def get_magpie_featurizer():
    from matminer.featurizers.composition import ElementProperty

    return ElementProperty.from_preset("magpie", impute_nan=True)


class MagpieFeaturizer(StructureFeaturizer):
    """matminer's Magpie statistics, with this package's caching."""

    definition_version = "1"

    def __init__(self, *, n_jobs=None, memory=None, on_error="raise", verbose=0):
        self.n_jobs, self.memory, self.on_error, self.verbose = n_jobs, memory, on_error, verbose

    def define_columns(self):
        labels = get_magpie_featurizer().feature_labels()
        return [Column("A", str(index), "", label) for index, label in enumerate(labels)]

    def compute_row(self, geometry):
        from pymatgen.core import Composition

        return get_magpie_featurizer().featurize(Composition(geometry.formula))


def build_estimator(model, name, n_jobs):
    task, run_options = TASKS[name], {"memory": FEATURE_CACHE, "n_jobs": n_jobs}
    preset = "default" if model == "full default" else "paper"
    options = {
        "random_state": 0,
        "network": "auto" if model == "full default" else False,
        **run_options,
    }
    if name == "metal":
        estimator = make_classifier(preset, **options)
    else:
        estimator = make_regressor(preset, extensive=task.extensive, bounds=task.bounds, **options)
    featurizers = {
        "Magpie": MagpieFeaturizer(**run_options),
        "BACD + G": make_featurizer("paper", **run_options).set_params(rosa="drop"),
        "default descriptors": make_featurizer(**run_options),
    }
    return estimator.set_params(featurizer=featurizers.get(model, estimator.featurizer))


def load_task(data_directory, name):
    task = TASKS[name]
    table = load_dataset(data_directory, task.dataset).dropna(
        subset=[task.label, *task.extra_columns]
    )
    if name == "dielectric":
        table = table[table[task.label] < 1000]
        return table, np.log10(table[task.label].to_numpy())
    y = table[task.label].to_numpy(float)
    if name == "qm9_free_energy":
        counts = np.array(
            [np.bincount(a.numbers, minlength=len(chemical_symbols)) for a in table["structure"]]
        )
        train = (table["split"] == "train").to_numpy()
        y = y - counts @ np.linalg.lstsq(counts[train], y[train])[0]
    return table, y <= 0.1 if name == "metal" else y


def list_splits(table):
    if "test_fold" in table:
        return list(PredefinedSplit(table["test_fold"]).split())
    splits = list(PredefinedSplit(np.where(table["split"] == "test", 0, -1)).split())
    if len(table) < SMALL_SET_SIZE:
        splits += ShuffleSplit(EXTRA_SPLIT_COUNT, test_size=0.2, random_state=0).split(table)
    return splits


def score_split(estimator, X, y, train, test):
    start = time.perf_counter()
    estimator = clone(estimator).fit(X.iloc[train], y[train])
    result = {"seconds": time.perf_counter() - start}
    X, y = X.iloc[test], y[test]
    if y.dtype == bool:
        return result | {"auc": roc_auc_score(y, estimator.predict_proba(X)[:, 1])}
    assessment = estimator.assess(X)
    predicted, low, high = assessment[["prediction", "low", "high"]].to_numpy().T
    estimator.network_ = None  # equivalent to a fit with network=False
    return result | {
        "without_network": mean_absolute_error(y, estimator.assess(X)["prediction"]),
        "mae": mean_absolute_error(y, predicted),
        "r2": r2_score(y, predicted),
        "coverage": np.mean((low <= y) & (y <= high)),
        "width": np.mean((high - low)[np.isfinite(high - low)]),
        "unfamiliar": 1 - assessment["familiar"].mean(),
        "extensive": estimator.extensive_,
    }


def run_task(data_directory, name, models, n_jobs):
    """Return the row count, and each model's scores averaged over the splits."""
    table, y = load_task(data_directory, name)
    X, splits = table[["structure", *TASKS[name].extra_columns]], list_splits(table)
    mean_scores = {}
    for model in models:
        results = []
        for index, split in enumerate(splits):
            path = RESULTS_DIRECTORY / f"{name}, {model}, {index}.json"
            if not path.exists():
                scores = score_split(build_estimator(model, name, n_jobs), X, y, *split)
                path.write_text(json.dumps(scores))
            results.append(json.loads(path.read_text()))
        mean_scores[model] = pd.DataFrame(results).mean()
    if TASKS[name].extra_columns:
        pbe_gap, errors = table[PBE_GAP[0]].to_numpy(), []
        for train, test in splits:
            predicted = np.polyval(np.polyfit(pbe_gap[train], y[train], 1), pbe_gap[test])
            errors.append(mean_absolute_error(y[test], predicted))
        mean_scores["linear fit"] = np.mean(errors)
    return len(table), mean_scores


def format_row(name, row_count, mean_scores):
    def format_scores(scores):
        if scores is None:
            return ""
        return f"{scores.auc:.3f}" if name == "metal" else f"{scores.mae:.3g} ({scores.r2:.2f})"

    default, paper = mean_scores.get("full default"), mean_scores.get("paper preset")
    has_intervals = name != "metal" and default is not None
    has_ratio = has_intervals and paper is not None
    return [
        name.replace("_", " "),
        f"{row_count:,}",
        *(format_scores(mean_scores.get(model)) for model in MODELS),
        f"{default.without_network:.3g}" if has_intervals else "",
        f"{default.mae / paper.mae:.2f}" if has_ratio else "",
        TASKS[name].published,
        f"{mean_scores['linear fit']:.3g}" if "linear fit" in mean_scores else "",
        f"{default.coverage:.0%}, {default.width:.3g}" if has_intervals else "",
        f"{default.unfamiliar:.1%}" if has_intervals else "",
    ]


def main():
    parser = build_argument_parser(__doc__, TASKS)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    RESULTS_DIRECTORY.mkdir(parents=True, exist_ok=True)
    header = ["task", "rows", *MODELS, "without the network", "ratio", "published"]
    header += ["line from PBE", "90% interval", "unfamiliar"]
    rows = (
        format_row(name, *run_task(options.data, name, options.models, options.jobs))
        for name in options.parts
    )
    print_table(header, rows)


if __name__ == "__main__":
    main()
