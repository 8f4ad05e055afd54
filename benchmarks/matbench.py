"""Score the default `make_regressor()` and `make_classifier()` on Matbench's official folds.

Run ``python -m benchmarks.matbench DATA_DIRECTORY [--parts TASK ...] [--folds 0 ...]``. The
directory holds Matbench's files, such as ``matbench_jdft2d.json.gz``, or the same rows as extended
XYZ. Descriptors and each fold's scores are cached, so the command can be interrupted and resumed.
"""

import json
import resource
import time
import warnings

import pandas as pd
from sklearn.metrics import balanced_accuracy_score, mean_absolute_error
from sklearn.model_selection import KFold, StratifiedKFold

from benchmarks._common import OUTPUT_DIRECTORY, build_argument_parser, load_dataset, print_table
from rosa_sklearn import ExtrapolationWarning, make_classifier, make_regressor
from rosa_sklearn.featurizers import featurize_batch
from rosa_sklearn.models import find_graph_sources

RESULTS_DIRECTORY = OUTPUT_DIRECTORY / "matbench"
FOLDS = {"n_splits": 5, "shuffle": True, "random_state": 18012019}  # the official folds
TASKS = {  # each task's extended-XYZ data set and label
    "jdft2d": ("jdft2d", "exfoliation_en_meV_atom"),
    "phonons": ("phonons", "last_phdos_peak_cm1"),
    "dielectric": ("dielectric", "refractive_index"),
    "log_kvrh": ("log_kvrh_gvrh", "log10_K_VRH"),
    "log_gvrh": ("log_kvrh_gvrh", "log10_G_VRH"),
    "perovskites": ("perovskites", "e_form_eV_cell"),
    "mp_gap": ("mp_gap_fold", "gap_pbe_eV"),
    "mp_is_metal": ("mp_gap_fold", "is_metal"),
}


def load_structures_and_labels(data_directory, task):
    """Return the structures and labels in Matbench's order, on which the folds depend."""
    if (json_path := data_directory / f"matbench_{task}.json.gz").exists():
        table = pd.read_json(json_path, orient="split", precise_float=True)
        return table.pop("structure"), table.iloc[:, 0].to_numpy()
    stem, label = TASKS[task]
    paths = data_directory.glob(f"matbench_{stem}*.extxyz.gz")
    names = [path.name.partition(".")[0] for path in paths]
    if not names:
        raise SystemExit(f"{data_directory} has no {json_path.name}.")
    table = pd.concat([load_dataset(data_directory, name) for name in names])
    if len(names) > 1:
        table = table.sort_values("source_id")
    return table["structure"], table[label].to_numpy()


def score_fold(data_directory, task, fold, n_jobs):
    X, y = load_structures_and_labels(data_directory, task)
    make_model, splitter, metric = make_regressor, KFold, mean_absolute_error
    if task == "mp_is_metal":
        make_model, splitter, metric = make_classifier, StratifiedKFold, balanced_accuracy_score
    train, test = list(splitter(**FOLDS).split(X, y))[fold]
    model = make_model(random_state=0, memory=OUTPUT_DIRECTORY / "features", n_jobs=n_jobs)
    # This fills the cache, so that only the fit is timed.
    featurize_batch(model, X, graph_sources=find_graph_sources(model, len(X)))
    start = time.process_time()
    model.fit(X.iloc[train], y[train])
    seconds = time.process_time() - start
    result = {"rows": len(y), "seconds": seconds, "weight": getattr(model.network_, "weight_", 0)}
    result["GB"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9  # on Linux
    result["score"] = metric(y[test], model.predict(X.iloc[test]))
    model.network_ = None  # equivalent to a fit with network=False
    return result | {"without_network": metric(y[test], model.predict(X.iloc[test]))}


def run_task(options, task):
    """Return the task's row of the table."""
    results = []
    for fold in options.folds:
        path = RESULTS_DIRECTORY / f"{task}, {fold}.json"
        if not path.exists():
            path.write_text(json.dumps(score_fold(options.data, task, fold, options.jobs)))
        results.append(json.loads(path.read_text()))
    table = pd.DataFrame(results)
    mean = table.mean()
    return [
        task,
        f"{mean['rows']:,.0f}",
        f"{mean['score']:.4g}",
        ", ".join(f"{score:.3g}" for score in table["score"]),
        f"{mean['without_network']:.4g}",
        f"{mean['weight']:.2f}",
        f"{mean['seconds']:.0f}",
        f"{mean['GB']:.1f}",
    ]


def main():
    parser = build_argument_parser(__doc__, TASKS)
    parser.add_argument("--folds", nargs="+", type=int, choices=range(5), default=range(5))
    parser.add_argument("--jobs", type=int, default=1, help="processes for the descriptors")
    options = parser.parse_args()
    RESULTS_DIRECTORY.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore", ExtrapolationWarning)  # every test row is scored
    header = ["task", "rows", "MAE, or balanced accuracy", "each fold", "without the network"]
    header += ["network's weight", "CPU seconds per fit", "peak GB of this process"]
    print_table(header, (run_task(options, task) for task in options.parts))


if __name__ == "__main__":
    main()
