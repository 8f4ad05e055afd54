"""Importance, explanations, bonds and electronic structure, with scikit-learn-style displays."""

from rosa_sklearn.inspection._bond_table import bond_table
from rosa_sklearn.inspection._electronic_structure import ElectronicStructure, electronic_structure
from rosa_sklearn.inspection._ensemble_display import EnsembleDisplay
from rosa_sklearn.inspection._explanation import ExplanationDisplay, explain
from rosa_sklearn.inspection._importance import grouped_importance
from rosa_sklearn.inspection._importance_display import ImportanceDisplay
from rosa_sklearn.inspection._levels_display import LevelsDisplay

__all__ = [
    "ElectronicStructure",
    "EnsembleDisplay",
    "ExplanationDisplay",
    "ImportanceDisplay",
    "LevelsDisplay",
    "bond_table",
    "electronic_structure",
    "explain",
    "grouped_importance",
]
