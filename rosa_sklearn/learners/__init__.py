"""The default cohort's own regressors, the graph network, and their scaler."""

from rosa_sklearn.learners._autodiff import evaluate_algebraic_silu
from rosa_sklearn.learners._base import can_skip_validation
from rosa_sklearn.learners._boosting import QuickBoostedTrees, RobustBoostedTrees
from rosa_sklearn.learners._gaussian_process import RelevanceGaussianProcess
from rosa_sklearn.learners._graph_network import GraphNetwork
from rosa_sklearn.learners._perceptron import GatedNetwork
from rosa_sklearn.learners._scaler import SoftScaler

__all__ = [
    "GatedNetwork",
    "GraphNetwork",
    "QuickBoostedTrees",
    "RelevanceGaussianProcess",
    "RobustBoostedTrees",
    "SoftScaler",
    "can_skip_validation",
    "evaluate_algebraic_silu",
]
