"""The co-model on 21 TiO₂ nanoparticles: as published, split by temperature, and from geometry.

Run ``python -m benchmarks.tio2 DATA_DIRECTORY``. Fits are cached in benchmarks/output/tio2;
delete that directory to start again.
"""

import warnings

import numpy as np
from joblib import Memory
from numpy.polynomial import Polynomial
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import LeaveOneOut, PredefinedSplit, ShuffleSplit

from benchmarks._common import OUTPUT_DIRECTORY, build_argument_parser, load_dataset, print_table
from rosa_sklearn import CooperativeEnsembleRegressor, make_featurizer

TARGETS = {
    "energy, meV/atom": "energy_eV_atom",
    "gap, meV": "gap_eV",
    "HOMO, meV": "homo_eV",
    "LUMO, meV": "lumo_eV",
}
TRAINING_SIZES = (4, 5, 6, 8, 11, 16)
CACHE_DIRECTORY = OUTPUT_DIRECTORY / "tio2"

PUBLISHED_MODEL = CooperativeEnsembleRegressor(
    "paper", cv=10, early_stopping=False, correlate="scores", stack="least_squares", random_state=0
)
DEFAULT_MODEL = CooperativeEnsembleRegressor(random_state=0)


@Memory(CACHE_DIRECTORY, verbose=0).cache
def fit_and_predict(params, X, y, X_test, groups):
    return CooperativeEnsembleRegressor(**params).fit(X, y, groups=groups).predict(X_test)


def compute_co_model_rmse(model, X, y, splits, groups=None):
    params = model.get_params()
    predictions = [
        fit_and_predict(
            params, X[train], y[train], X[test], None if groups is None else groups[train]
        )
        for train, test in splits
    ]
    return compute_pooled_rmse(predictions, y, splits)


def compute_cubic_fit_rmse(temperature, y, splits):
    predictions = [
        Polynomial.fit(temperature[train], y[train], 3)(temperature[test]) for train, test in splits
    ]
    return compute_pooled_rmse(predictions, y, splits)


def compute_pooled_rmse(predictions, y, splits):
    labels = np.concatenate([y[test] for _, test in splits])
    return root_mean_squared_error(labels, np.concatenate(predictions))


def print_errors(header, rows):
    print_table(header, ([label, *(f"{e:.2f}" for e in errors)] for label, *errors in rows))


def run_per_atom_protocols(particles, temperature, energy):
    particle_indices = np.repeat(np.arange(len(particles)), [len(atoms) for atoms in particles])
    sites = np.vstack([np.column_stack([atoms.numbers, atoms.positions]) for atoms in particles])
    X, y = np.column_stack([sites, temperature[particle_indices]]), energy[particle_indices]
    random_splits = list(ShuffleSplit(1, test_size=0.25, random_state=0).split(X))
    temperature_splits = list(PredefinedSplit(particle_indices % 4).split())
    protocols = {
        "25% of the atoms, at random (as published)": (random_splits, None),
        "every fourth temperature": (temperature_splits, None),
        "every fourth temperature, with `groups` in `fit`": (temperature_splits, particle_indices),
    }
    print_errors(
        ["held out", "RMSE, meV/atom"],
        [
            (name, compute_co_model_rmse(PUBLISHED_MODEL, X, y, *protocol))
            for name, protocol in protocols.items()
        ],
    )


def run_leave_one_out(X, temperature, labels):
    splits = list(LeaveOneOut().split(X))
    print_errors(
        ["RMSE", "co-model, from geometry", "cubic in temperature", "standard deviation"],
        [
            (
                name,
                compute_co_model_rmse(DEFAULT_MODEL, X, y, splits),
                compute_cubic_fit_rmse(temperature, y, splits),
                y.std(),
            )
            for name, y in labels.items()
        ],
    )


def run_learning_curve(X, temperature, energy):
    rows = []
    for size in TRAINING_SIZES:
        train = np.linspace(0, len(X) - 1, size).round().astype(int)
        splits = [(train, np.setdiff1d(np.arange(len(X)), train))]
        errors = (
            compute_co_model_rmse(DEFAULT_MODEL, X, energy, splits),
            compute_cubic_fit_rmse(temperature, energy, splits),
        )
        rows.append((size, *errors))
    print_errors(["particles trained on", "co-model, from geometry", "cubic in temperature"], rows)


def main():
    table = load_dataset(build_argument_parser(__doc__).parse_args().data, "tio2_nanoparticles")
    table = table.sort_values("temperature_K")
    particles, temperature = list(table["structure"]), table["temperature_K"].to_numpy(float)
    labels = {name: 1000 * table[column].to_numpy() for name, column in TARGETS.items()}
    X = make_featurizer(memory=CACHE_DIRECTORY / "descriptors").fit_transform(particles)
    warnings.simplefilter("ignore", ConvergenceWarning)
    run_leave_one_out(X, temperature, labels)
    run_learning_curve(X, temperature, labels["energy, meV/atom"])
    run_per_atom_protocols(particles, temperature, labels["energy, meV/atom"])


if __name__ == "__main__":
    main()
