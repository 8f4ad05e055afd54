"""Tools for screening candidate materials: the ready models."""

from rosa_sklearn.discovery._ready import get_ready_model_files, ready_model, ready_models

__all__ = ["get_ready_model_files", "ready_model", "ready_models"]
