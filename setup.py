"""Reject an unsupported Python before any dependency is built. The metadata is in setup.cfg."""

import sys

from setuptools import setup

# uv ignores the upper bound of python_requires, and would then fail while compiling gemmi.
if sys.version_info[:2] != (3, 14):
    sys.exit(
        f"rosa-sklearn requires Python 3.14, but this is Python {sys.version.split()[0]}. "
        "Create the environment with 'python3.14 -m venv' or 'uv venv --python 3.14'."
    )

setup()
