"""Sphinx settings. The build needs no network: sphinx-build -W docs site"""

from importlib.metadata import version as installed_version

project = "rosa-sklearn"
release = installed_version(project)

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 3
default_role = "literal"
smartquotes = False  # quoted values must survive being copied into code

autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_inherit_docstrings = False
autodoc_default_options = {
    "members": True,
    # scikit-learn's own methods are in its manual.
    "inherited-members": "BaseEstimator, TransformerMixin, RegressorMixin, ClassifierMixin, "
    "_SetOutputMixin, _MetadataRequester",
    "exclude-members": "set_fit_request, set_predict_request, set_score_request",
}
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_use_param = False
napoleon_use_rtype = False

html_theme = "furo"
html_title = f"{project} {release}"
html_show_copyright = False


def escape_bars(app, what, name, obj, options, lines):
    """In a docstring |x| is an absolute value, which reStructuredText takes for a substitution."""
    lines[:] = [line.replace("|", r"\|") for line in lines]


def setup(app):
    app.connect("autodoc-process-docstring", escape_bars, priority=100)
