"""Descriptors of crystals, sheets and molecules, and models over them, for scikit-learn."""

from lazy_loader import attach_stub

# The names are listed in __init__.pyi and loaded on first use, so that a worker that needs one
# featurizer does not wait for XGBoost, pymatgen or Matplotlib.
__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
