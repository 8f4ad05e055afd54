"""Model files: a ZIP archive of a JSON description and the model as plain values."""

import json
import re
import warnings
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from os import PathLike
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile
from zlib import error as ZlibError

import numpy as np
import pandas as pd
from ase.data import chemical_symbols

from rosa_sklearn._nesting import find_nested_instances
from rosa_sklearn.featurizers import StructureFeaturizer, split_pairs
from rosa_sklearn.io import extract_geometry, list_rows, write_atomically
from rosa_sklearn.models import StructureModel, convert_to_pandas, find_structure_column
from rosa_sklearn.persistence._archive import ArchiveReader, write_value
from rosa_sklearn.persistence._format_1 import read_format_1
from rosa_sklearn.persistence._format_2 import upgrade_format_2
from rosa_sklearn.persistence._interface import SavedModel, get_extra_inputs, get_site_column
from rosa_sklearn.persistence._objects import deserialize_model, serialize_model
from rosa_sklearn.persistence._self_check import record_check, verify_check

FORMAT_VERSION = 3
_DESCRIPTION_MEMBER, _MODEL_MEMBER = "rosa-sklearn.json", "model.json"
_LIBRARIES = ("rosa-sklearn", "scikit-learn", "xgboost", "xgboost-cpu", "numpy", "scipy", "moyopy")


def save_model(
    model: Any, path: str | PathLike[str], *, target: str = "prediction", X: Any = None
) -> None:
    """Write a fitted model to a file that is safe to share.

    The file is loaded once before it replaces `path`, so a model that would not load raises here.

    Parameters
    ----------
    model : fitted estimator
        It takes structures: a result of `make_regressor` or `make_classifier`, or a pipeline of
        the featurizers with scikit-learn's or XGBoost's estimators. Of a parameter search, the
        best estimator is saved. `memory`, `n_jobs` and `verbose` are not saved.
    path : str or path
    target : str, default="prediction"
        What the command line and the web page call the predicted property. Several targets keep
        the names of their columns.
    X : optional
        The training input of a pipeline. Only its elements and the range of each extra column are
        recorded, so that the command line and the web page can flag inputs outside them.
        The results of `make_regressor` and `make_classifier` record these in `fit`.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> from ase.build import bulk
    >>> from sklearn.neighbors import KNeighborsRegressor
    >>> from sklearn.pipeline import make_pipeline
    >>> from rosa_sklearn import BACDFeaturizer
    >>> model = make_pipeline(BACDFeaturizer(), KNeighborsRegressor(1))
    >>> model = model.fit([bulk("Si"), bulk("Cu")], [0.6, 0.0])
    >>> with TemporaryDirectory() as directory:
    ...     save_model(model, Path(directory, "gap.model"), target="gap")
    ...     load_model(Path(directory, "gap.model")).predict([bulk("Si")])
    array([0.6])
    """
    with write_atomically(Path(path)) as temporary_path:
        try:
            model = getattr(model, "best_estimator_", model)
            stored = serialize_model(model)
            _deserialize_quietly(
                stored
            )  # rejects unsafe GPAW settings before the self-check uses them
            ranges, elements = _find_training_ranges(model, convert_to_pandas(X))
            description = {
                "format": FORMAT_VERSION,
                "versions": _get_installed_versions(),
                "target": str(target),
                "input_ranges": ranges,
                "elements": elements,
                "check": record_check(model, ranges),
            }
            with ZipFile(temporary_path, "w", ZIP_DEFLATED) as archive:
                archive.writestr(_DESCRIPTION_MEMBER, json.dumps(description))
                write_value(archive, _MODEL_MEMBER, stored)
            with temporary_path.open("rb") as file:
                _restore_model(ArchiveReader(file), description)
        except OSError:
            raise
        except Exception as error:  # a user's estimator can raise anything
            raise ValueError(f"Cannot save the model: {_format_cause(error)}.") from error


def load_model(
    path: str | PathLike[str],
    *,
    n_jobs: int | None = None,
    memory: str | PathLike[str] | None = None,
    verbose: int = 0,
) -> Any:
    """Return the model in a file written by `save_model` or ``rosa-sklearn train``.

    Nothing in the file is run as code. The model must reproduce a few recorded predictions; if it
    cannot, a ValueError names the library versions that wrote it.

    Parameters
    ----------
    path : str or path
    n_jobs, memory, verbose
        Given to the model's featurizers.
    """
    model = open_model(path, sites=True).model
    for featurizer in find_nested_instances(model, StructureFeaturizer):
        featurizer.set_params(n_jobs=n_jobs, memory=memory, verbose=verbose)
    return model


def open_model(path: str | PathLike[str], *, sites: bool = False) -> SavedModel:
    """Return the model with its description. Only with `sites` may it predict for atoms."""
    saved = _read_model_file(path)
    if not sites and get_site_column(saved.model) is not None:
        raise ValueError(
            f"{path} predicts for single atoms, and only models of whole structures can be served. "
            "Use 'rosa-sklearn predict', or load_model in Python."
        )
    return saved


def _read_model_file(path: str | PathLike[str]) -> SavedModel:
    with Path(path).expanduser().open("rb") as file:
        try:
            reader = ArchiveReader(file)
            description = json.loads(reader.read_bytes(_DESCRIPTION_MEMBER))
            versions = dict(description["versions"])
        except Exception as error:  # zipfile alone has six exception types for a damaged archive
            raise ValueError(f"{path} is not a rosa-sklearn model file, or is damaged.") from error
        try:
            return _restore_model(reader, description)
        except (BadZipFile, ZlibError, EOFError) as error:
            raise ValueError(f"Cannot open {path}: the file is damaged ({error}).") from error
        except Exception as error:  # a library whose internals have changed can raise anything
            raise ValueError(
                f"Cannot open {path}: {_format_cause(error)}.{_format_version_advice(versions)}"
            ) from error


def _restore_model(reader: ArchiveReader, description: dict[str, Any]) -> SavedModel:
    if (file_format := description["format"]) not in range(1, FORMAT_VERSION + 1):
        raise ValueError(f"the file format is {file_format}, newer than {FORMAT_VERSION}")
    stored = (
        read_format_1(reader, description) if file_format == 1 else reader.read_value(_MODEL_MEMBER)
    )
    if file_format <= 2:
        stored = upgrade_format_2(stored)
    model = _deserialize_quietly(stored)
    verify_check(model, description["check"])
    return SavedModel(
        model,
        str(description["target"]),
        {
            name: [float(low), float(high)]
            for name, (low, high) in description["input_ranges"].items()
        },
        list(map(str, description["elements"])),
    )


def _deserialize_quietly(stored: Any) -> Any:
    # Libraries warn of parameters that are now deprecated. The self-check detects real changes.
    with warnings.catch_warnings(action="ignore"):
        return deserialize_model(stored)


def _find_training_ranges(model: Any, X: Any) -> tuple[dict[str, list[float]], list[str]]:
    """Return the range of each extra input, and the elements, of the training set."""
    if isinstance(model, StructureModel) and model.elements_:
        return model.input_ranges_, model.elements_
    if X is None:
        return {}, []
    ranges = {}
    if isinstance(X, pd.DataFrame):
        inputs = X.rename(columns=str)[get_extra_inputs(model)]
        ranges = {name: [float(min(values)), float(max(values))] for name, values in inputs.items()}
        X = X[find_structure_column(X)]
    elif get_site_column(model) is not None:
        X = split_pairs(X)[0]
    numbers = np.unique(np.concatenate([extract_geometry(item).numbers for item in list_rows(X)]))
    return ranges, [chemical_symbols[number] for number in numbers]


def _format_cause(error: Exception) -> str:
    text = " ".join(str(error).split()).rstrip(".")
    return text if isinstance(error, ValueError) else f"{type(error).__name__}: {text}"


def _get_installed_versions() -> dict[str, str]:
    versions = {}
    for name in _LIBRARIES:
        with suppress(PackageNotFoundError):  # XGBoost is distributed under two names
            versions[name] = version(name)
    return versions


def _format_version_advice(versions: dict[str, Any]) -> str:
    """Return advice on installing `versions`, or an empty string if they are installed."""
    installed = _get_installed_versions()
    # Only known names and plain versions are repeated, since users will paste this into a shell.
    required = {
        name: text
        for name in _LIBRARIES
        if re.fullmatch(r"[\w.+]+", text := str(versions.get(name, "")))
        and text != installed.get(name)
    }
    advice = ""
    if package_version := required.pop("rosa-sklearn", None):
        advice = f" The file was written by rosa-sklearn {package_version}."
    pins = " ".join(f"{name}=={text}" for name, text in required.items())
    return f"{advice} Install the versions that wrote it: pip install {pins}" if pins else advice
