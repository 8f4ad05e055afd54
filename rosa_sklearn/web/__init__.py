"""The web page and its server."""

from rosa_sklearn.web._server import serve_models
from rosa_sklearn.web._worker import Settings

__all__ = ["Settings", "serve_models"]
