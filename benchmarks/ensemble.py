"""Compare the cooperative ensemble with its best member, a tuned XGBoost and StackingRegressor.

Run ``python -m benchmarks.ensemble DATA_DIRECTORY``. Each task is split 80/20 at random several
times, and every choice is made inside the 80%. Times are CPU seconds on one core. Descriptors and
finished splits are kept in benchmarks/output/ensemble; delete that directory to start again.
"""

import numpy as np
import pandas as pd
import xgboost
from joblib import Memory
from scipy.stats import loguniform, uniform
from sklearn.ensemble import StackingRegressor
from sklearn.linear_model import RidgeCV
from sklearn.metrics import mean_absolute_error
from sklearn.model_selection import ParameterSampler, train_test_split
from sklearn.pipeline import make_union
from threadpoolctl import threadpool_limits

from benchmarks._common import (
    OUTPUT_DIRECTORY,
    build_argument_parser,
    load_dataset,
    measure_cpu_seconds,
)
from rosa_sklearn import (
    BACDFeaturizer,
    CooperativeEnsembleRegressor,
    SymmetryFunctionFeaturizer,
)
from rosa_sklearn.ensemble._candidate import clone_with_seed
from rosa_sklearn.ensemble._cohorts import make_cohort
from rosa_sklearn.ensemble._folds import make_folds

TASKS = {
    "2D GW gap, eV": ("c2db", "gap_gw_eV"),
    "2D exciton binding, eV": ("c2db", "exciton_binding_eV"),
    "carbon energy, eV/atom": ("carbon_amorphous", "energy_eV_atom"),
    "2D HSE gap, eV": ("c2db", "gap_hse_eV"),
    "entropy, J/(mol K)": ("petretto_phonons", "entropy_300K_J_molatom_K"),
}
XGBOOST_TRIALS = 24
XGBOOST_SPACE = {
    "max_depth": [2, 3, 4, 5, 6, 8],
    "learning_rate": loguniform(0.03, 0.12),
    "colsample_bytree": loguniform(0.05, 0.6),
    "subsample": uniform(0.5, 0.5),
    "min_child_weight": loguniform(1, 10),
    "reg_lambda": loguniform(0.1, 10),
    "max_bin": [32, 64],
}

cache_on_disk = Memory(OUTPUT_DIRECTORY / "ensemble", verbose=0).cache


class RecordingRidge(RidgeCV):
    """StackingRegressor's default last step, recording which member cross-validates best."""

    def fit(self, X, y):
        self.best_member_ = np.abs(X - y[:, None]).mean(axis=0).argmin()
        return super().fit(X, y)


@cache_on_disk
def load_task(data_directory, task):
    name, target = TASKS[task]
    table = load_dataset(data_directory, name).dropna(subset=target)
    union = make_union(BACDFeaturizer(), SymmetryFunctionFeaturizer())
    return union.fit_transform(table["structure"]), table[target].to_numpy(float)


def split_task(data_directory, task, seed):
    return train_test_split(*load_task(data_directory, task), test_size=0.2, random_state=seed)


def measure_error_and_time(name, model, X, X_test, y, y_test):
    return {
        f"{name} fit": measure_cpu_seconds(model.fit, X, y),
        f"{name} predict": min(measure_cpu_seconds(model.predict, X_test) for _ in range(5)),
        name: mean_absolute_error(y_test, model.predict(X_test)),
    }


def make_cohort_and_folds(X, y, seed):
    cohort = [
        (name, clone_with_seed(member, seed)) for name, member in make_cohort("default", len(y))
    ]
    return cohort, make_folds(None, X, y, None, seed)


@cache_on_disk
def run_ensemble(data_directory, task, seed):
    X, X_test, y, y_test = split_task(data_directory, task, seed)
    cohort, folds = make_cohort_and_folds(X, y, seed)
    model = CooperativeEnsembleRegressor(cohort, cv=folds)
    return measure_error_and_time("ensemble", model, X, X_test, y, y_test)


@cache_on_disk
def run_stacking(data_directory, task, seed):
    X, X_test, y, y_test = split_task(data_directory, task, seed)
    cohort, folds = make_cohort_and_folds(X, y, seed)
    model = StackingRegressor(cohort, RecordingRidge(), cv=folds)
    metrics = measure_error_and_time("stacking", model, X, X_test, y, y_test)
    best = model.estimators_[model.final_estimator_.best_member_]
    return metrics | {"member": mean_absolute_error(y_test, best.predict(X_test))}


@cache_on_disk
def run_xgboost(data_directory, task, seed):
    """A random search in three folds, with the number of trees from early stopping."""
    X, X_test, y, y_test = split_task(data_directory, task, seed)
    trials = []
    for params in ParameterSampler(XGBOOST_SPACE, XGBOOST_TRIALS, random_state=seed):
        params |= {"nthread": 1, "eval_metric": "mae", "seed": seed}
        history = xgboost.cv(params, xgboost.DMatrix(X, y), 1500, early_stopping_rounds=25)
        trials.append((history["test-mae-mean"].iloc[-1], len(history), params))
    _, n_trees, params = min(trials, key=lambda trial: trial[0])
    # The full training set supports more trees than two thirds of it did.
    booster = xgboost.train(params, xgboost.DMatrix(X, y), round(1.5 * n_trees))
    return {"xgboost": mean_absolute_error(y_test, booster.inplace_predict(X_test))}


def print_report(data_directory, means):
    print(
        "| task | rows | ensemble MAE | over best member's | over tuned XGBoost's "
        "| over StackingRegressor's | fit speed-up | predict speed-up |"
    )
    print("|---" * 8 + "|")
    ratios = pd.DataFrame(
        {
            baseline: means["ensemble"] / means[baseline]
            for baseline in ("member", "xgboost", "stacking")
        }
    )
    for step in ("fit", "predict"):
        ratios[step] = means[f"stacking {step}"] / means[f"ensemble {step}"]
    ratios.loc["mean"] = ratios.mean()
    for task, row in ratios.iterrows():
        cells = [task, "", ""]
        if task in TASKS:
            cells[1:] = (
                f"{len(load_task(data_directory, task)[1]):,}",
                f"{means['ensemble'][task]:.3g}",
            )
        cells += [f"{ratio:.3f}" for ratio in row[:3]] + [f"{ratio:.1f}×" for ratio in row[3:]]
        print("|", " | ".join(cells), "|")


def main():
    parser = build_argument_parser(__doc__)
    parser.add_argument("--splits", type=int, default=3)
    arguments = parser.parse_args()
    results = []
    with threadpool_limits(1):
        for seed in range(arguments.splits):
            for task in TASKS:
                results.append({"task": task})
                for run in (run_ensemble, run_stacking, run_xgboost):
                    results[-1] |= run(arguments.data, task, seed)
    print_report(arguments.data, pd.DataFrame(results).groupby("task", sort=False).mean())


if __name__ == "__main__":
    main()
