"""Score CHGNet's embedding under the cooperative ensemble, on Matbench's three smallest tasks.

Run ``python -m benchmarks.matbench_embedding DATA_DIRECTORY PYTHON``, where PYTHON is the
interpreter of an environment that has ``chgnet==0.4.2``.
"""

import numpy as np
from sklearn.model_selection import KFold, cross_val_score

from benchmarks._common import build_argument_parser, print_table
from benchmarks._peers import (
    convert_to_periodic_structure,
    request_chgnet_embeddings,
    start_chgnet_process,
)
from benchmarks.matbench import FOLDS, load_structures_and_labels
from rosa_sklearn import CooperativeEnsembleRegressor
from rosa_sklearn.io import extract_geometry

TASKS = "jdft2d", "phonons", "dielectric"


def run_task(data_directory, task, process):
    structures, y = load_structures_and_labels(data_directory, task)
    crystals = [
        convert_to_periodic_structure(extract_geometry(structure)) for structure in structures
    ]
    embeddings = np.array(request_chgnet_embeddings(process, crystals)["embeddings"])
    model, metric = CooperativeEnsembleRegressor(random_state=0), "neg_mean_absolute_error"
    scores = cross_val_score(model, embeddings, y, cv=KFold(**FOLDS), scoring=metric)
    return task, f"{-scores.mean():.4g}"


def main():
    parser = build_argument_parser(__doc__, TASKS)
    parser.add_argument("python", help="the interpreter of CHGNet's environment")
    options = parser.parse_args()
    with start_chgnet_process(options.python) as process:
        rows = (run_task(options.data, task, process) for task in options.parts)
        print_table(["task", "MAE"], rows)


if __name__ == "__main__":
    main()
