"""Compare each hand-written learner, the scaler and the stack with the libraries' own.

Run ``python -m benchmarks.learners DATA_DIRECTORY``. Only rows marked "train" are used: a random
sample is fitted, and the rest are predicted. Times are CPU seconds on one core.
"""

import time
import warnings

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression, RidgeCV
from sklearn.metrics import mean_absolute_error
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import QuantileTransformer, RobustScaler, StandardScaler
from threadpoolctl import threadpool_limits
from xgboost import XGBRegressor

from benchmarks._common import OUTPUT_DIRECTORY, build_argument_parser, load_dataset, print_table
from rosa_sklearn import make_cohort, make_featurizer
from rosa_sklearn.ensemble._candidate import clone_with_seed
from rosa_sklearn.ensemble._stack import fit_nonnegative_stack
from rosa_sklearn.learners import RobustBoostedTrees, SoftScaler

TASKS = {
    "carbon": ("carbon_amorphous", "energy_eV_atom"),
    "log K": ("mp_elastic", "K_VRH_GPa"),
    "2D gap": ("c2db", "gap_hse_eV"),
    "gap": ("mp_gap_eform", "band_gap_eV"),
    "formation": ("mp_gap_eform", "formation_energy_eV_atom"),
}
SPLIT_COUNTS = {100: 2, 600: 1}  # by the number of training rows
MAX_ROWS = {"mp_gap_eform": 4000}


def load_task(data_directory, task):
    name, target = TASKS[task]
    table = load_dataset(data_directory, name)[: MAX_ROWS.get(name)].query("split == 'train'")
    table = table.dropna(subset=target)
    table = table.sample(min(len(table), 2000), random_state=0)
    X = np.asarray(
        make_featurizer(memory=OUTPUT_DIRECTORY / "learners").fit_transform(table["structure"])
    )
    y = table[target].to_numpy(float)
    return X, np.log(np.maximum(y, 1)) if task == "log K" else y


def wrap_baseline(model, **grid):
    """Give `model` the same scaler and standardised target as the package's learners have."""
    if grid:
        model = GridSearchCV(model, grid, scoring="neg_mean_absolute_error", cv=3)
    return make_pipeline(SoftScaler(), standardise_target(model))


def standardise_target(model):
    return TransformedTargetRegressor(model, transformer=StandardScaler(), check_inverse=False)


def build_comparisons(cohort, n_rows):
    """Return the models to compare for each component, with the package's own first."""
    process, network, trees = cohort["matern_process"], cohort["network"], cohort["xgboost"]
    kernel = ConstantKernel() * Matern(30, nu=1.5) + WhiteKernel(0.01)
    boosted = XGBRegressor(
        **trees.get_params(),
        colsample_bytree=0.2,
        subsample=0.8,
        min_child_weight=2,
        max_bin=32,
        n_jobs=1,
    )
    scalers = {
        "`StandardScaler`": StandardScaler(),
        "`RobustScaler`": RobustScaler(quantile_range=(5, 95), unit_variance=True),
        "`QuantileTransformer`": QuantileTransformer(n_quantiles=n_rows),
    }
    return {
        "`RelevanceGaussianProcess`": {
            "ours": process,
            "`GaussianProcessRegressor`": wrap_baseline(GaussianProcessRegressor(kernel)),
            "`KernelRidge`, Laplacian": wrap_baseline(
                KernelRidge(kernel="laplacian"), gamma=[1e-4, 5e-4, 2e-3], alpha=[1e-4, 1e-2]
            ),
        },
        "`GatedNetwork`": {
            "ours": network,
            "`MLPRegressor`": wrap_baseline(
                MLPRegressor(hidden_layer_sizes=(64, 64), batch_size=48), alpha=[0.01, 0.3, 3]
            ),
        },
        "`QuickBoostedTrees`": {
            "ours": trees,
            "XGBoost, the same loss": RobustBoostedTrees(**trees.get_params()),
        }
        | {
            f"`reg:{loss}`": standardise_target(clone(boosted).set_params(objective=f"reg:{loss}"))
            for loss in ("squarederror", "pseudohubererror", "absoluteerror")
        },
        "`SoftScaler`": {"ours": process}
        | {name: clone(process).set_params(scale=scaler) for name, scaler in scalers.items()},
    }


class DefaultStack:
    """The ensemble's stack, with its default settings."""

    def fit(self, predictions, y):
        def compute_score(prediction):
            return -np.abs(prediction - y).mean()

        self.predict = fit_nonnegative_stack(
            predictions, y, np.ones(len(y)), compute_score, 0.08
        ).predict


def measure_error_and_time(model, X, y, X_test, y_test):
    start = time.process_time()
    model.fit(X, y)
    seconds = time.process_time() - start
    return mean_absolute_error(y_test, model.predict(X_test)), seconds


def run_corrupted_labels(cohort, X, y, X_test, y_test, seed):
    """Compare the trees again, with one training label in 50 off by ten standard deviations."""
    corrupted = y + 10 * y.std() * (np.arange(len(y)) % 50 == 0)
    for name, model in build_comparisons(cohort, len(y))["`QuickBoostedTrees`"].items():
        metrics = measure_error_and_time(clone_with_seed(model, seed), X, corrupted, X_test, y_test)
        yield "the same, 2% of labels wrong", name, *metrics


def run_split(X, y, n_rows, seed):
    """Yield (component, model, MAE, seconds)."""
    train, test = np.split(np.random.default_rng(seed).permutation(len(y)), [n_rows])
    X, y, X_test, y_test = X[train], y[train], X[test], y[test]
    cohort = {
        name: clone_with_seed(member, seed) for name, member in make_cohort("default", n_rows)
    }
    for component, models in build_comparisons(cohort, n_rows).items():
        for name, model in models.items():
            yield (
                component,
                name,
                *measure_error_and_time(clone_with_seed(model, seed), X, y, X_test, y_test),
            )

    yield from run_corrupted_labels(cohort, X, y, X_test, y_test, seed)

    held_out = np.column_stack([cross_val_predict(member, X, y) for member in cohort.values()])
    test_predictions = np.column_stack(
        [member.fit(X, y).predict(X_test) for member in cohort.values()]
    )
    stacks = {
        "ours": DefaultStack(),
        "`LinearRegression(positive=True)`": LinearRegression(positive=True),
        "`RidgeCV`": RidgeCV(y.var() * np.logspace(-3, 3, 13)),
    }
    for name, stack in stacks.items():
        yield (
            "the stack",
            name,
            *measure_error_and_time(stack, held_out, y, test_predictions, y_test),
        )


def print_report(results):
    means = results.groupby(["component", "model", "rows", "task"], sort=False).mean()
    lines = []
    for component, name in means.index.droplevel(["rows", "task"]).unique():
        if name != "ours":
            baseline, own_implementation = (
                means.xs(component).xs(model) for model in (name, "ours")
            )
            ratios = (baseline["mae"] / own_implementation["mae"]).groupby("rows")
            cells = [f"{r.median():.2f} ({r.min():.2f} to {r.max():.2f})" for _, r in ratios]
            times = [
                f"{side.xs(max(SPLIT_COUNTS))['seconds'].mean():.2g}"
                for side in (own_implementation, baseline)
            ]
            lines.append([component, name, *cells, *times])
    sizes = [f"its MAE over ours, {rows} rows" for rows in SPLIT_COUNTS]
    print_table(["ours", "the library's", *sizes, "our fit, s", "its fit, s"], lines)


def main():
    data_directory = build_argument_parser(__doc__).parse_args().data
    warnings.simplefilter("ignore", ConvergenceWarning)
    results = []
    for task in TASKS:
        X, y = load_task(data_directory, task)
        with threadpool_limits(1):
            for rows, n_splits in SPLIT_COUNTS.items():
                for seed in range(n_splits):
                    metrics = run_split(X, y, min(rows, 2 * len(y) // 3), seed)
                    results += [(task, rows, *row) for row in metrics]
    print_report(
        pd.DataFrame(results, columns=["task", "rows", "component", "model", "mae", "seconds"])
    )


if __name__ == "__main__":
    main()
