"""The steps of the co-model: cross-validate, drop, tune, stack and refit."""

import warnings
from dataclasses import dataclass
from math import ceil

import numpy as np
from scipy.stats import rankdata
from sklearn.exceptions import UndefinedMetricWarning

from rosa_sklearn.ensemble._candidate import Candidate
from rosa_sklearn.ensemble._folds import Fold, pool_fold_predictions
from rosa_sklearn.ensemble._problem import Problem
from rosa_sklearn.ensemble._runner import Runner
from rosa_sklearn.ensemble._stack import Stack, fit_least_squares_stack, fit_nonnegative_stack
from rosa_sklearn.ensemble._trial import Trial, TrialResult, format_failure, select_tuning_folds

PRUNING_FOLD_FRACTIONS = (0.1, 0.2, 0.3, 0.5)  # early stopping is checked after each
MIN_ROWS_FOR_PRUNING = 40
MIN_EFFECTIVE_GROUP_COUNT = 1.5  # its value when one group holds four fifths of the rows


@dataclass
class EnsembleSelector:
    """Evaluates candidates on shared folds. Each step records why it drops a candidate."""

    problem: Problem
    folds: list[Fold]
    candidates: list[Candidate]
    run_trials: Runner
    min_weight: float
    verbose: int

    def __post_init__(self) -> None:
        for candidate in self.candidates:
            candidate.held_out = np.full(len(self.problem.y), np.nan)

    @property
    def remaining(self) -> list[Candidate]:
        return [candidate for candidate in self.candidates if not candidate.reason]

    @property
    def has_dominant_group(self) -> bool:
        """Whether one group holds most rows, so that members predict it from very few rows."""
        if self.problem.groups is None:
            return False
        rows = np.unique(np.concatenate([part for fold in self.folds for part in fold]))
        return self.problem.compute_effective_sample_size(rows) < MIN_EFFECTIVE_GROUP_COUNT

    def cross_validate(self, early_stopping: bool) -> None:
        n_folds = len(self.folds)
        checkpoints = {
            ceil(round(fraction * n_folds, 6))
            for fraction in PRUNING_FOLD_FRACTIONS
            if early_stopping
        }
        start = 0
        for stop in sorted(checkpoints | {n_folds}):
            self._log_message(
                f"Folds {start + 1} to {stop} of {n_folds}: {len(self.remaining)} members"
            )
            self._run_folds(self.remaining, self.folds[start:stop], tune=False)
            if stop < n_folds:
                self._prune_candidates(stop)
            start = stop

    def drop_inaccurate_candidates(self, max_error_ratio: float) -> None:
        errors = self._compute_errors()
        for candidate, error in zip(self.remaining, errors, strict=True):
            if error > max_error_ratio * errors.min() and error > errors.min():
                self._drop_candidate(
                    candidate, f"poor: error {error:.3g}, against the best {errors.min():.3g}"
                )

    def compute_correlation(self, correlate: str) -> np.ndarray:
        """Return the remaining members' correlations; 0 where one of a pair is constant."""
        if correlate == "scores":
            series = np.array([candidate.fold_scores for candidate in self.remaining])
        else:  # by rank, or one outlier that all members miss would correlate them all
            predictions, rows = self._get_held_out_predictions()
            series = rankdata(self.problem.y[rows] - predictions.T, axis=1)
        series = series - series.mean(axis=1, keepdims=True)
        with np.errstate(invalid="ignore"):
            directions = np.nan_to_num(series / np.linalg.norm(series, axis=1, keepdims=True))
        matrix = np.clip(directions @ directions.T, -1, 1)
        np.fill_diagonal(matrix, 1)
        return matrix

    def drop_correlated_candidates(
        self, matrix: np.ndarray, candidates: list[Candidate], limit: float
    ) -> None:
        """Drop the worse of each pair of `candidates` whose correlation exceeds `limit`."""
        if self.has_dominant_group:  # members fitted on very few rows all make the same errors
            return
        kept: list[int] = []
        for i in np.argsort([-candidate.score for candidate in candidates], kind="stable"):
            if candidates[i].reason:
                continue
            most_similar = max(kept, key=matrix[i].__getitem__, default=None)
            if most_similar is not None and matrix[i, most_similar] > limit:
                correlation, name = matrix[i, most_similar], candidates[most_similar].name
                self._drop_candidate(candidates[i], f"correlated: {correlation:.3f} with {name}")
            else:
                kept.append(i)

    def tune_candidates(self) -> None:
        """Replace held-out predictions by those of members tuned inside each training fold."""
        tunable = [candidate for candidate in self.remaining if candidate.grid]
        for candidate in tunable:
            self._log_message(f"Tuning {candidate.name}: {len(candidate.grid)} settings")
            candidate.fold_predictions, candidate.fold_scores = [], []
        self._run_folds(tunable, self.folds, tune=True)

    def stack_and_refit(self, least_squares: bool, rows: np.ndarray) -> float:
        """Weight the members and fit those with weight on `rows`; return the intercept."""
        while True:  # again whenever a refit fails
            members, stack = self.remaining, self._fit_stack(least_squares)
            if not stack.weights.any():  # the target is constant; one member still validates X
                stack.weights[0] = np.finfo(float).tiny
            for candidate, weight in zip(members, stack.weights, strict=True):
                candidate.weight = float(weight)
            unfitted = [member for member in members if member.weight and member.model is None]
            self._log_message(f"Refitting {', '.join(member.name for member in unfitted)}")
            results = self.run_trials(
                [self._create_trial(member, rows, None, True) for member in unfitted]
            )
            for candidate, result in zip(unfitted, results, strict=True):
                self._record_result(candidate, result)
                candidate.model, candidate.params = result.model, result.params
            self._check_members_remain()
            if len(self.remaining) == len(members):
                break
        for candidate in members:
            if not candidate.weight:
                self._drop_candidate(candidate, "no weight in the stack")
        return stack.intercept

    def _create_trial(
        self, candidate: Candidate, train: np.ndarray, test: np.ndarray | None, tune: bool
    ) -> Trial:
        inner_folds = select_tuning_folds(self.folds, train) if tune and candidate.grid else []
        return Trial(candidate.name, candidate.estimator, train, test, candidate.grid, inner_folds)

    def _run_folds(self, members: list[Candidate], folds: list[Fold], tune: bool) -> None:
        trials = [
            self._create_trial(member, train, test, tune)
            for member in members
            for train, test in folds
        ]
        results = iter(self.run_trials(trials))
        for candidate in members:
            for _ in folds:
                self._record_result(candidate, next(results))
            if not candidate.reason:
                self._update_scores(candidate)
        self._check_members_remain()

    def _record_result(self, candidate: Candidate, result: TrialResult) -> None:
        candidate.seconds += result.seconds
        if candidate.reason:
            return
        if result.failure:
            self._mark_failed(candidate, result.failure)
        elif result.prediction is not None:
            candidate.fold_predictions.append(result.prediction)

    def _update_scores(self, candidate: Candidate) -> None:
        candidate.held_out = pool_fold_predictions(
            self.folds, candidate.fold_predictions, len(self.problem.y)
        )
        rows = np.flatnonzero(np.isfinite(candidate.held_out))
        try:
            with warnings.catch_warnings(action="ignore", category=UndefinedMetricWarning):
                for k in range(len(candidate.fold_scores), len(candidate.fold_predictions)):
                    score = self.problem.score_predictions(
                        candidate.fold_predictions[k], self.folds[k].test
                    )
                    candidate.fold_scores.append(score)
                candidate.score = self.problem.score_predictions(candidate.held_out[rows], rows)
        except ValueError as error:  # such as a logarithmic metric of a negative prediction
            self._mark_failed(candidate, format_failure(error))
        if len(candidate.fold_scores) == len(self.folds) and not np.isfinite(candidate.score):
            self._mark_failed(candidate, f"failed: the score is {candidate.score}")

    def _prune_candidates(self, n_folds: int) -> None:
        """Stop members that are clearly worse than the best and get no weight in the stack."""
        sample_size = self.problem.compute_effective_sample_size(
            self._get_held_out_predictions()[1]
        )
        if sample_size < MIN_ROWS_FOR_PRUNING:
            return
        errors = self._compute_errors()
        sampling_noise = 1 / np.sqrt(sample_size)
        is_worse_than_best = errors > errors.min() * (1 + sampling_noise)
        weights = self._fit_stack(least_squares=False).weights
        for candidate, is_worse, weight in zip(
            self.remaining, is_worse_than_best, weights, strict=True
        ):
            if is_worse and not weight:
                self._drop_candidate(
                    candidate, f"hopeless after {n_folds} of {len(self.folds)} folds"
                )

    def _get_held_out_predictions(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the remaining members' predictions of the rows held out so far, and those rows."""
        predictions = np.column_stack([candidate.held_out for candidate in self.remaining])
        rows = np.flatnonzero(np.isfinite(predictions[:, 0]))
        return predictions[rows], rows

    def _compute_errors(self) -> np.ndarray:
        """Return each remaining member's distance from a perfect score, such as 1 − R²."""
        rows = self._get_held_out_predictions()[1]
        perfect_score = self.problem.score_predictions(self.problem.y[rows], rows)
        return np.array([max(perfect_score - candidate.score, 0) for candidate in self.remaining])

    def _fit_stack(self, least_squares: bool) -> Stack:
        predictions, rows = self._get_held_out_predictions()
        y, weights = self.problem.y[rows], self.problem.sample_weight
        weight = np.ones(len(rows)) if weights is None else weights[rows]
        if least_squares:
            return fit_least_squares_stack(predictions, y, weight)
        if self.has_dominant_group:
            return Stack(np.full(len(self.remaining), 1 / len(self.remaining)), 0.0)

        def compute_score(prediction: np.ndarray) -> float:
            try:
                return self.problem.score_predictions(prediction, rows)
            except ValueError:  # the intercept left the metric's domain
                return -np.inf

        return fit_nonnegative_stack(predictions, y, weight, compute_score, self.min_weight)

    def _check_members_remain(self) -> None:
        if self.remaining:
            return
        reasons = [f"{candidate.name}: {candidate.reason}" for candidate in self.candidates]
        is_type_error = all(": failed: TypeError" in reason for reason in reasons)
        message = "\n  ".join(["No member of the ensemble is left.", *reasons])
        raise (TypeError if is_type_error else ValueError)(message)

    def _mark_failed(self, candidate: Candidate, reason: str) -> None:
        candidate.failed = True
        self._drop_candidate(candidate, reason)

    def _drop_candidate(self, candidate: Candidate, reason: str) -> None:
        candidate.reason, candidate.weight = reason, 0.0
        self._log_message(f"Dropped {candidate.name}, {reason}")

    def _log_message(self, message: str) -> None:
        if self.verbose:
            print(f"[ensemble] {message}", flush=True)
