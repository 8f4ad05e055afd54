"""Model files and their migration."""

from rosa_sklearn.persistence._interface import (
    SavedModel,
    build_model_input,
    get_extra_inputs,
    get_site_column,
)
from rosa_sklearn.persistence._model_file import FORMAT_VERSION, load_model, open_model, save_model

__all__ = [
    "FORMAT_VERSION",
    "SavedModel",
    "build_model_input",
    "get_extra_inputs",
    "get_site_column",
    "load_model",
    "open_model",
    "save_model",
]
