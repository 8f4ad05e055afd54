"""Transformations of a regression target, and their selection with a surrogate model."""

from itertools import product
from typing import NamedTuple, Self

import numpy as np
from sklearn.pipeline import make_pipeline

from rosa_sklearn.ensemble import count_independent_samples, make_folds
from rosa_sklearn.learners import RelevanceGaussianProcess, SoftScaler

TARGET_FORMS = ("plain", "log", "residual")
_MAX_SELECTION_ROWS = 1500
_SELECTION_FOLD_COUNT = 5
_SELECTION_STEP_COUNT = 6  # optimizer steps; enough to rank the forms
_SURROGATE_BATCH_SIZE = 250
_RIDGE_PENALTY = 1e-6  # only resolves the collinearity of elements that always occur together
_REWEIGHTING_ITERATIONS = 8


class RegressionRows(NamedTuple):
    """The arrays that a target transformer and the surrogate model are fitted on."""

    table: np.ndarray
    baseline_inputs: np.ndarray
    y: np.ndarray
    sample_weight: np.ndarray

    def select_rows(self, row_indexer: np.ndarray) -> RegressionRows:
        return RegressionRows._make(array[row_indexer] for array in self)


class LinearBaseline:
    """Huber regression by iteratively reweighted least squares.

    An element that was absent in `fit` contributes the mean.
    """

    def fit(self, inputs: np.ndarray, y: np.ndarray, sample_weight: np.ndarray) -> Self:
        self.column_indices_ = np.flatnonzero(np.ptp(inputs, axis=0) > 1e-9)
        self.center_ = inputs[:, self.column_indices_].mean(axis=0)
        self.scale_ = np.ptp(inputs[:, self.column_indices_], axis=0)
        design, weights = self._make_design_matrix(inputs), sample_weight / sample_weight.mean()
        ridge = np.diag(np.r_[np.full(len(self.column_indices_), _RIDGE_PENALTY), 0])
        huber_weights = np.ones(len(y))
        for _ in range(_REWEIGHTING_ITERATIONS):
            weighted = design.T * (weights * huber_weights)
            self.coef_ = np.linalg.solve(weighted @ design + ridge, weighted @ y)
            errors = abs(y - design @ self.coef_)
            huber_weights = 1 / np.maximum(errors / (3 * np.median(errors) + 1e-12), 1)
        return self

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        return self._make_design_matrix(inputs) @ self.coef_

    def _make_design_matrix(self, inputs: np.ndarray) -> np.ndarray:
        scaled = (inputs[:, self.column_indices_] - self.center_) / self.scale_
        return np.column_stack([scaled, np.ones(len(inputs))])


class TargetTransformer:
    """The identity ("plain"), the logarithm ("log"), or the residual of a linear baseline."""

    def __init__(self, form: str) -> None:
        self.form = form

    def fit(self, rows: RegressionRows) -> Self:
        if self.form == "residual":
            self.baseline_ = LinearBaseline().fit(rows.baseline_inputs, rows.y, rows.sample_weight)
        return self

    def transform(self, rows: RegressionRows) -> np.ndarray:
        if self.form == "residual":
            return rows.y - self.baseline_.predict(rows.baseline_inputs)
        return np.log(rows.y) if self.form == "log" else rows.y

    def inverse_transform(self, outputs: np.ndarray, baseline_inputs: np.ndarray) -> np.ndarray:
        if self.form == "residual":
            return outputs + self.baseline_.predict(baseline_inputs)
        return np.exp(outputs) if self.form == "log" else outputs

    def inverse_transform_held_out(
        self, outputs: np.ndarray, rows: RegressionRows, groups: np.ndarray, seed: int
    ) -> np.ndarray:
        """Invert the training rows' outputs, each with a baseline fitted without its group."""
        if self.form != "residual":  # the other forms have no fitted parameters
            return self.inverse_transform(outputs, rows.baseline_inputs)
        predictions = np.empty(len(outputs))
        for train, test in make_folds(None, rows.table, rows.y, groups, seed):
            refitted = TargetTransformer(self.form).fit(rows.select_rows(train))
            predictions[test] = refitted.inverse_transform(
                outputs[test], rows.baseline_inputs[test]
            )
        return predictions


def predict_with_surrogate(
    form: str, train: RegressionRows, test: RegressionRows, seed: int, step_count: int = 12
) -> np.ndarray:
    """Predict `test` with one Gaussian process, a cheap surrogate for the full model."""
    transformer = TargetTransformer(form).fit(train)
    process = RelevanceGaussianProcess(
        n_steps=step_count, batch_size=_SURROGATE_BATCH_SIZE, random_state=seed
    )
    surrogate = make_pipeline(SoftScaler(), process)
    # A user's featurizer may return NaN for an estimator that accepts it.
    surrogate.fit(np.nan_to_num(train.table), transformer.transform(train))
    outputs = surrogate.predict(np.nan_to_num(test.table))
    return transformer.inverse_transform(outputs, test.baseline_inputs)


class TargetSelection(NamedTuple):
    form: str
    is_extensive: bool
    is_scaling_known: bool  # whether the user or the data determine `is_extensive`


def select_target_form(
    rows: RegressionRows,
    atom_counts: np.ndarray,
    groups: np.ndarray,
    form: str,
    extensive: bool | str,
    rng: np.random.RandomState,
) -> TargetSelection:
    """Resolve a `form` or an `extensive` of "auto" by the surrogate's cross-validation error."""
    forms = [form]
    if form == "auto":
        forms = [name for name in TARGET_FORMS if name != "log" or rows.y.min() > 0]
    if extensive != "auto":
        scalings = [bool(extensive)]
    else:
        scalings = [False, True] if np.ptp(atom_counts) else [False]
    errors = _cross_validate_forms(rows, atom_counts, groups, list(product(forms, scalings)), rng)

    # A wrong scaling gives a large error on the first supercell, so it must win by a margin.
    margin = 1.1 + 1 / np.sqrt(len(atom_counts))
    is_extensive, is_scaling_known = scalings[0], extensive != "auto"
    if len(scalings) == 2:
        per_cell, per_atom = (min(errors[name, scaling] for name in forms) for scaling in scalings)
        is_extensive = bool(margin * per_atom < per_cell)
        is_scaling_known = is_extensive or bool(margin * per_cell < per_atom)
    # A baseline helps the surrogate more than the ensemble, which it can even make worse.
    scores = {name: errors[name, is_extensive] for name in forms}
    if "residual" in scores:
        scores["residual"] *= margin
    return TargetSelection(min(forms, key=scores.__getitem__), is_extensive, is_scaling_known)


def _cross_validate_forms(
    rows: RegressionRows,
    atom_counts: np.ndarray,
    groups: np.ndarray,
    candidates: list[tuple[str, bool]],
    rng: np.random.RandomState,
) -> dict[tuple[str, bool], float]:
    """Return the error of each (form, is_extensive); infinite for one that was pruned early."""
    errors = dict.fromkeys(candidates, 0.0)
    subset = rng.permutation(len(atom_counts))[:_MAX_SELECTION_ROWS]
    seed = rng.randint(2**31 - 1)
    rows, atom_counts, groups = rows.select_rows(subset), atom_counts[subset], groups[subset]
    independent_count = count_independent_samples(subset, groups)
    if len(subset) < _SELECTION_FOLD_COUNT or independent_count < 2:
        return errors
    fold_count, scored_count = min(_SELECTION_FOLD_COUNT, independent_count), 0
    for train, test in make_folds(fold_count, rows.table, rows.y, groups, seed):
        if len(candidates) == 1:
            break
        for form, is_extensive in candidates:
            divisors = atom_counts if is_extensive else np.ones(len(atom_counts))
            scaled = rows._replace(y=rows.y / divisors)
            predictions = divisors[test] * predict_with_surrogate(
                form,
                scaled.select_rows(train),
                scaled.select_rows(test),
                seed,
                _SELECTION_STEP_COUNT,
            )
            errors[form, is_extensive] += abs(predictions - rows.y[test]) @ rows.sample_weight[test]
        scored_count += count_independent_samples(test, groups[test])
        max_error = min(errors.values()) * (1.1 + 6 / np.sqrt(scored_count))
        errors = {key: error if error <= max_error else np.inf for key, error in errors.items()}
        candidates = [key for key in candidates if errors[key] < np.inf]
    return errors
