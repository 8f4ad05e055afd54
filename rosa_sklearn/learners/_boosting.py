"""Boosted trees with a loss that suits heavy tails and a lower bound."""

from collections.abc import Callable
from numbers import Integral, Real

import numpy as np
from sklearn.utils import check_scalar

from rosa_sklearn.learners._base import BaseRegressor
from rosa_sklearn.learners._trees import (
    MIN_LEAF_WEIGHT,
    Nodes,
    allocate_nodes,
    bin_columns,
    grow_tree,
    sum_trees,
)

HUBER_WIDTH = 5  # in mean absolute errors of the trees so far
ROW_FRACTION = 0.8  # that each tree samples


class RobustBoostedTrees(BaseRegressor):
    """XGBoost on a Huber loss that narrows as the fit improves.

    Predicting below a target's lower bound costs nothing, so no trees are spent on rows that are
    already predicted as exactly 0.

    Parameters
    ----------
    n_estimators, max_depth, learning_rate
        As in XGBoost.
    random_state : int, RandomState or None
    """

    def __init__(
        self,
        n_estimators: int = 500,
        max_depth: int = 5,
        learning_rate: float = 0.04,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.max_depth = max_depth
        self.learning_rate = learning_rate
        self.random_state = random_state

    def _fit_standardised(
        self, X: np.ndarray, y: np.ndarray, weight: np.ndarray, rng: np.random.Generator
    ) -> None:
        import xgboost

        settings = {
            "max_depth": self.max_depth,
            "learning_rate": self.learning_rate,
            "colsample_bytree": _get_column_fraction(X),
            "subsample": ROW_FRACTION,
            "min_child_weight": MIN_LEAF_WEIGHT,
            "max_bin": _get_bin_count(X),
            "base_score": 0,
            "nthread": 1,
            "seed": int(rng.integers(2**31)),
        }
        compute_gradient = self._create_loss_gradient(y, weight)
        self.booster_ = xgboost.train(
            settings,
            xgboost.DMatrix(X, nthread=1),
            self.n_estimators,
            obj=lambda output, _: (compute_gradient(output), weight),
        )

    def _predict_standardised(self, X: np.ndarray) -> np.ndarray:
        return self.booster_.inplace_predict(X).astype(np.float64)

    def _create_loss_gradient(
        self, y: np.ndarray, weight: np.ndarray
    ) -> Callable[[np.ndarray], np.ndarray]:
        min_error = np.where(self._find_rows_at_lower_bound(y), 0, -np.inf)

        def compute_gradient(output: np.ndarray) -> np.ndarray:
            error = np.maximum(output - y, min_error)
            width = HUBER_WIDTH * np.abs(error).mean()
            return weight * error.clip(-width, width)

        return compute_gradient


class QuickBoostedTrees(RobustBoostedTrees):
    """The same method and parameters without the XGBoost library, and several times as fast.

    XGBoost fills a histogram for every column, even those that a tree may not use.

    Attributes
    ----------
    total_gains_ : ndarray of shape (n_features,)
        The total gain of the splits on each column.
    """

    def _fit_standardised(
        self, X: np.ndarray, y: np.ndarray, weight: np.ndarray, rng: np.random.Generator
    ) -> None:
        check_scalar(self.n_estimators, "n_estimators", Integral, min_val=1)
        check_scalar(self.max_depth, "max_depth", Integral, min_val=1)
        check_scalar(self.learning_rate, "learning_rate", Real, min_val=0)
        X, compute_gradient = _convert_to_float32(X), self._create_loss_gradient(y, weight)
        bins, edges = bin_columns(X, _get_bin_count(X))
        column_count = max(int(_get_column_fraction(X) * X.shape[1]), 1)
        depth = min(int(self.max_depth), len(X))
        self.total_gains_ = np.zeros(X.shape[1])
        node_buffer, root = allocate_nodes(2 * len(X)), np.zeros(1, np.uint32)
        output, float32_weight, trees = np.zeros(len(X)), weight.astype(np.float32), []
        for _ in range(self.n_estimators):
            rows = np.flatnonzero(rng.random(len(X)) < ROW_FRACTION).astype(np.uint32)
            columns = np.sort(rng.permutation(X.shape[1])[:column_count]).astype(np.uint32)
            gradient = compute_gradient(output).astype(np.float32)
            node_count = grow_tree(
                bins,
                edges,
                rows,
                columns,
                gradient,
                float32_weight,
                depth,
                node_buffer,
                self.total_gains_,
            )
            node_buffer.values[:node_count] *= self.learning_rate
            output += sum_trees(X, node_buffer, root, depth)
            trees.append([field[:node_count].copy() for field in node_buffer])
        self.nodes_ = tuple(map(np.concatenate, zip(*trees, strict=True)))
        tree_sizes = [len(tree[0]) for tree in trees]
        self.roots_ = np.cumsum([0, *tree_sizes[:-1]], dtype=np.uint32)
        self.depth_ = min(depth, max(tree_sizes) // 2)  # each level takes two nodes or more

    def _predict_standardised(self, X: np.ndarray) -> np.ndarray:
        return sum_trees(_convert_to_float32(X), Nodes(*self.nodes_), self.roots_, self.depth_)


def _get_column_fraction(X: np.ndarray) -> float:
    return min(1, max(0.2, 10 / X.shape[1]))


def _get_bin_count(X: np.ndarray) -> int:
    return 32 if X.shape[1] > 50 else 256


def _convert_to_float32(X: np.ndarray) -> np.ndarray:
    """Return `X` in single precision, which hides most rounding noise from the splits."""
    limit = np.finfo(np.float32).max
    return X.clip(-limit, limit, out=np.empty(X.shape, np.float32))
