"""Graph networks trained by cross-validation, and their blend with the baseline estimator."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import clone
from sklearn.utils.parallel import delayed

from rosa_sklearn.ensemble import create_worker_pool, make_folds
from rosa_sklearn.featurizers import find_graph_source, get_column_group
from rosa_sklearn.learners import GraphNetwork
from rosa_sklearn.models._dataset import FeaturizedDataset
from rosa_sklearn.models._training_set import TrainingSet

_MIN_ROWS_FOR_NETWORK = 400  # with fewer, one fold cannot show whether the network helps
_MIN_ROWS_FOR_FINE_TUNING = 10_000  # it adds a third to the time, and small fits should be fast
_FOLD_COUNT = 5
_MIN_RELATIVE_GAIN = 0.01  # in the loss; less does not justify slower fitting and prediction
_BLEND_WEIGHTS = np.linspace(0, 1, 51)
# The mean of all networks is more accurate than the single one that was scored on each row, so
# the odds of the best blend weight are multiplied by this.
_ENSEMBLE_ODDS_FACTOR = 1.5

type FoldPredictor = Callable[[np.ndarray, np.ndarray], np.ndarray]


class NetworkSettings(NamedTuple):
    template: GraphNetwork
    column_indices: np.ndarray  # the columns of the table that the networks read beside the graph
    is_required: bool  # network=True, as opposed to "auto"
    n_jobs: int | None


def make_network_settings(
    featurizer: Any, descriptor_names: list[str], extra_count: int, network: bool | str
) -> NetworkSettings:
    """The networks read the columns of the graphs' own featurizer, and the extra inputs."""
    source = find_graph_source(featurizer)
    assert source is not None
    source_groups = list({column.group for column in source.define_columns()})
    is_input = np.isin(list(map(get_column_group, descriptor_names)), source_groups)
    is_input[len(is_input) - extra_count :] = True
    template = GraphNetwork(n_extras=extra_count, verbose=source.verbose)
    return NetworkSettings(template, np.flatnonzero(is_input), network != "auto", source.n_jobs)


def has_enough_rows_for_network(row_count: int) -> bool:
    return row_count >= _MIN_ROWS_FOR_NETWORK


class GraphNetworkEnsemble:
    """One network for each fold. Averaging them is cheaper and more accurate than refitting one.

    Attributes
    ----------
    networks_ : list of GraphNetwork
        Empty if the network did not lower the held-out loss.
    weight_ : float
        The blend weight of their mean. The baseline estimator has the weight ``1 - weight_``.
    column_indices_ : ndarray
        The descriptors that they read beside the graph.
    """

    def fit(
        self,
        training: TrainingSet,
        groups: np.ndarray,
        settings: NetworkSettings,
        predict_baseline_fold: FoldPredictor,
        seed: int,
    ) -> Self:
        """Train on each fold, unless the first shows no gain and the network is not required.

        `predict_baseline_fold(train, test)` returns the estimator's held-out outputs for the test
        rows. A classifier needs a new fit for each fold, so it is evaluated on the first only.
        """
        graphs, table = training.dataset.get_graphs(), training.dataset.table
        table, y, weights = table[:, settings.column_indices], training.y, training.get_weights()
        self.column_indices_ = settings.column_indices
        self.networks_: list[GraphNetwork] = []
        folds = make_folds(min(_FOLD_COUNT, len(np.unique(groups))), table, y, groups, seed)

        def fit_folds(fold_indices: range) -> list[GraphNetwork]:
            return create_worker_pool(settings.n_jobs)(
                delayed(clone(settings.template).set_params(random_state=seed + index).fit)(
                    *(array[folds[index].train] for array in (graphs, table, y, weights))
                )
                for index in fold_indices
            )

        def predict_fold(index: int) -> np.ndarray:
            return networks[index].predict(graphs[folds[index].test], table[folds[index].test])

        # Only the first fold is needed to decide, but idle workers can train the next ones.
        networks = fit_folds(range(min(effective_n_jobs(settings.n_jobs), len(folds))))
        first_predictions, rows = predict_fold(0), folds[0].test
        losses = _compute_blend_losses(
            first_predictions, predict_baseline_fold(*folds[0]), y[rows], weights[rows]
        )
        if losses.min() >= (1 - _MIN_RELATIVE_GAIN) * losses[0] and not settings.is_required:
            self.weight_ = 0.0
            return self

        networks += fit_folds(range(len(networks), len(folds)))
        predictions = np.concatenate([first_predictions, *map(predict_fold, range(1, len(folds)))])
        rows = np.concatenate([fold.test for fold in folds])
        self.held_out_predictions_ = predictions[rows.argsort()]
        if not settings.template.n_classes:
            baseline = np.concatenate([predict_baseline_fold(*fold) for fold in folds])
            losses = _compute_blend_losses(predictions, baseline, y[rows], weights[rows])
        best = _BLEND_WEIGHTS[losses.argmin()]
        self.weight_ = float(
            _ENSEMBLE_ODDS_FACTOR * best / (1 + (_ENSEMBLE_ODDS_FACTOR - 1) * best)
        )
        if best:
            self.networks_ = networks
        if best and len(y) >= _MIN_ROWS_FOR_FINE_TUNING:  # after scoring, they may see every row
            self.networks_ = create_worker_pool(settings.n_jobs)(
                delayed(network.fine_tune_weights)(graphs, table, y, weights)
                for network in networks
            )
        return self

    def blend_predictions(self, dataset: FeaturizedDataset, baseline: np.ndarray) -> np.ndarray:
        """Return the weighted mean of the estimator's outputs `baseline` and the networks'."""
        if not self.networks_:
            return baseline
        graphs, table = dataset.get_graphs(), dataset.table[:, self.column_indices_]
        mean = np.mean([network.predict(graphs, table) for network in self.networks_], axis=0)
        return baseline + self.weight_ * (mean - baseline)

    def blend_held_out_predictions(self, baseline: np.ndarray) -> np.ndarray:
        """Blend the training rows' outputs, each with the network that was fitted without it."""
        if not self.networks_:
            return baseline
        return baseline + self.weight_ * (self.held_out_predictions_ - baseline)


def _compute_blend_losses(
    network_predictions: np.ndarray, baseline: np.ndarray, y: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return the blend's absolute error or log loss, for each of `_BLEND_WEIGHTS`."""
    if is_classification := network_predictions.ndim == 2:
        true_classes = np.arange(len(y)), y
        network_predictions, baseline = network_predictions[true_classes], baseline[true_classes]
    blends = baseline + _BLEND_WEIGHTS[:, None] * (network_predictions - baseline)
    return (-np.log(np.maximum(blends, 1e-6)) if is_classification else abs(blends - y)) @ weights
