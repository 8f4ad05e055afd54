"""The recommended models, which map structures to properties, intervals and verdicts."""

from rosa_sklearn.models._assessment import ExtrapolationWarning
from rosa_sklearn.models._calibration import InDomainCalibrator, OutOfDomainCalibrator
from rosa_sklearn.models._classification_target import ClassificationTargetModel
from rosa_sklearn.models._classifier import StructureClassifier
from rosa_sklearn.models._domain import ApplicabilityDomain, ExcludedClass, assess_input_ranges
from rosa_sklearn.models._inputs import convert_to_pandas, find_structure_column
from rosa_sklearn.models._network_ensemble import GraphNetworkEnsemble
from rosa_sklearn.models._presets import make_classifier, make_regressor
from rosa_sklearn.models._regression_target import RegressionTargetModel, find_baseline_indices
from rosa_sklearn.models._regressor import StructureRegressor
from rosa_sklearn.models._structure_model import StructureModel, find_graph_sources
from rosa_sklearn.models._target_transformer import LinearBaseline, TargetTransformer
from rosa_sklearn.models._tuned_xgboost import TunedXGBoost

__all__ = [
    "ApplicabilityDomain",
    "ClassificationTargetModel",
    "ExcludedClass",
    "ExtrapolationWarning",
    "GraphNetworkEnsemble",
    "InDomainCalibrator",
    "LinearBaseline",
    "OutOfDomainCalibrator",
    "RegressionTargetModel",
    "StructureClassifier",
    "StructureModel",
    "StructureRegressor",
    "TargetTransformer",
    "TunedXGBoost",
    "assess_input_ranges",
    "convert_to_pandas",
    "find_baseline_indices",
    "find_graph_sources",
    "find_structure_column",
    "make_classifier",
    "make_regressor",
]
