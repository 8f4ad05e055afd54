"""The descriptors of structures and of sites, their common base and their union."""

from rosa_sklearn.execution import Failure, FeatureSet
from rosa_sklearn.featurizers._base import (
    Column,
    StructureFeaturizer,
    get_column_group,
    warn_of_failures,
)
from rosa_sklearn.featurizers._elements import get_element_property
from rosa_sklearn.featurizers._feature_set import (
    FeatureBatch,
    compute_graph_records,
    featurize_batch,
    featurize_structures,
    find_graph_source,
    fit_featurize_structures,
)
from rosa_sklearn.featurizers._records import attach_records, build_records
from rosa_sklearn.featurizers._union import StructureUnion, make_featurizer
from rosa_sklearn.featurizers.bacd._estimator import BACDFeaturizer
from rosa_sklearn.featurizers.radial._estimator import SymmetryFunctionFeaturizer
from rosa_sklearn.featurizers.rosa._calculation import Calculation
from rosa_sklearn.featurizers.rosa._estimator import ROSAFeaturizer
from rosa_sklearn.featurizers.sites._cell_average import average_over_cells
from rosa_sklearn.featurizers.sites._estimator import SiteFeaturizer
from rosa_sklearn.featurizers.sites._graph import label_equivalent_atoms
from rosa_sklearn.featurizers.sites._indices import split_pairs
from rosa_sklearn.featurizers.sites._site_table import site_table

__all__ = [
    "BACDFeaturizer",
    "Calculation",
    "Column",
    "Failure",
    "FeatureBatch",
    "FeatureSet",
    "ROSAFeaturizer",
    "SiteFeaturizer",
    "StructureFeaturizer",
    "StructureUnion",
    "SymmetryFunctionFeaturizer",
    "attach_records",
    "average_over_cells",
    "build_records",
    "compute_graph_records",
    "featurize_batch",
    "featurize_structures",
    "find_graph_source",
    "fit_featurize_structures",
    "get_column_group",
    "get_element_property",
    "label_equivalent_atoms",
    "make_featurizer",
    "site_table",
    "split_pairs",
    "warn_of_failures",
]
