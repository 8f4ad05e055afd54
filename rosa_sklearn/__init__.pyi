from .discovery import ready_model as ready_model
from .discovery import ready_models as ready_models
from .electronic import one_shot as one_shot
from .ensemble import CooperativeEnsembleRegressor as CooperativeEnsembleRegressor
from .ensemble import make_cohort as make_cohort
from .execution import clear_cache as clear_cache
from .execution import set_cache_size as set_cache_size
from .featurizers import BACDFeaturizer as BACDFeaturizer
from .featurizers import Column as Column
from .featurizers import ROSAFeaturizer as ROSAFeaturizer
from .featurizers import SiteFeaturizer as SiteFeaturizer
from .featurizers import StructureFeaturizer as StructureFeaturizer
from .featurizers import (
    SymmetryFunctionFeaturizer as SymmetryFunctionFeaturizer,
)
from .featurizers import make_featurizer as make_featurizer
from .featurizers import site_table as site_table
from .inspection import EnsembleDisplay as EnsembleDisplay
from .inspection import ExplanationDisplay as ExplanationDisplay
from .inspection import ImportanceDisplay as ImportanceDisplay
from .inspection import LevelsDisplay as LevelsDisplay
from .inspection import bond_table as bond_table
from .inspection import electronic_structure as electronic_structure
from .inspection import explain as explain
from .inspection import grouped_importance as grouped_importance
from .io import read_structures as read_structures
from .models import ExtrapolationWarning as ExtrapolationWarning
from .models import StructureClassifier as StructureClassifier
from .models import StructureRegressor as StructureRegressor
from .models import make_classifier as make_classifier
from .models import make_regressor as make_regressor
from .persistence import load_model as load_model
from .persistence import save_model as save_model
from .pretrained import StructureRelaxer as StructureRelaxer
from .structures import Geometry as Geometry
