"""The functions of a worker process, which holds the models, reads uploads and predicts.

Each returns JSON data. A ValueError carries a message for the user.
"""

from dataclasses import asdict
from pathlib import Path
from threading import RLock
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pydantic import BaseModel, FiniteFloat
from tqdm import tqdm

from rosa_sklearn._group_descriptions import describe_group
from rosa_sklearn._processes import exit_with_parent
from rosa_sklearn.inference import ModelSet, Predictions
from rosa_sklearn.inspection import explain
from rosa_sklearn.io import (
    SizeLimitError,
    extract_geometry,
    format_csv,
    iter_structure_tables,
    to_validated_geometry,
)
from rosa_sklearn.persistence import build_model_input, open_model
from rosa_sklearn.structures import Geometry
from rosa_sklearn.web._labels import (
    label_outputs,
    replace_extensive_advice,
    replace_missing_atoms_advice,
    split_column_name,
)
from rosa_sklearn.web._structure_data import (
    build_viewer_data,
    compute_electronic_data,
    format_formula,
    format_partial_occupancies,
)

type Json = dict[str, Any]
type Vector = tuple[FiniteFloat, FiniteFloat, FiniteFloat]

# How to read a file that has missing atoms.
_ENDPOINT_ADVICE = "restart the server with --allow-missing-atoms"
_PAGE_ADVICE = "tick “Accept files with missing atoms”, and press Predict again"


class Settings(NamedTuple):
    """The options of ``rosa-sklearn serve``."""

    coverage: float
    max_atoms: int
    max_bytes: int
    timeout: float  # seconds
    n_jobs: int
    allow_missing_atoms: bool = False


class ModelFile(NamedTuple):
    name: str
    path: Path  # as the user gave it
    copy_path: Path


class GeometryPayload(BaseModel):
    """A Geometry as JSON. The page stores these, so that the server is stateless."""

    numbers: list[int]
    positions: list[Vector]
    cell: tuple[Vector, Vector, Vector]
    pbc: tuple[bool, bool, bool]
    occupancies: list[FiniteFloat]
    charge: FiniteFloat
    spin_down: list[bool] | None
    spin_multiplicity: int | None = None

    def to_geometry(self) -> Geometry:
        per_atom = self.numbers, self.positions, self.occupancies, self.spin_down or self.numbers
        if len(set(map(len, per_atom))) > 1:
            raise ValueError("numbers, positions, occupancies and spin_down differ in length.")
        _check_atom_count(len(self.numbers))
        fields: Json = {
            name: np.array(value) if isinstance(value, list | tuple) else value
            for name, value in self
        }
        return Geometry(**fields)


# The state of a worker process, set once by `start_worker`.
_models: ModelSet | ValueError
_settings: Settings


def start_worker(files: list[ModelFile], settings: Settings, sample_path: Path) -> None:
    """Load the models and all the code now, so that the first upload does not wait for them."""
    global _models, _settings
    _settings = settings
    exit_with_parent()
    tqdm.set_lock(RLock())  # the default is a semaphore, which a terminated worker would leak
    try:
        _models = load_models(files)
    except ValueError as error:  # an initializer cannot report errors; `describe_models` can
        _models = error
    else:
        build_viewer_data(to_validated_geometry(sample_path))


def load_models(files: list[ModelFile]) -> ModelSet:
    models = {}
    for name, path, copy_path in files:
        try:
            models[name] = open_model(copy_path)
        except ValueError as error:
            raise ValueError(str(error).replace(str(copy_path), str(path))) from None
    return ModelSet(models)


def _get_models() -> ModelSet:
    if isinstance(_models, ValueError):
        raise _models
    return _models


def describe_models() -> Json:
    model_set = _get_models()
    saved_models = model_set.models.values()
    inputs = []
    for name in model_set.input_names:
        bounds = [bound for saved in saved_models for bound in saved.input_ranges.get(name, [])]
        training_range = [min(bounds), max(bounds)] if bounds else None
        inputs.append({"name": name, "range": training_range, **split_column_name(name)})
    targets = [output.target for output in model_set.outputs]
    elements = dict.fromkeys(symbol for saved in saved_models for symbol in saved.elements)
    return {
        "target": ", ".join(targets),
        "targets": targets,
        "outputs": label_outputs(model_set.outputs, model_set.input_names),
        "inputs": inputs,
        "elements": list(elements),
    }


def predict_upload(path: Path, name: str, input_values: dict[str, float]) -> Json:
    """Predict for a file of one structure."""
    table, problems = _read_upload(path, name, _settings.allow_missing_atoms, _ENDPOINT_ADVICE)
    if problems:
        raise ValueError(next(iter(problems.values())))
    inputs = table.assign(**input_values)
    if len(inputs) != 1:
        raise ValueError(
            f"{name} contains {len(inputs)} structures. Send one at a time, or use the page."
        )
    structure = inputs["structure"].iloc[0]
    try:
        _check_atom_count(len(extract_geometry(structure).numbers))
    except ValueError as error:
        raise ValueError(f"Cannot use {name}: {error}.") from None
    predictions = _get_models().predict(inputs, _settings.coverage)
    if len(predictions.errors):
        raise ValueError(f"Cannot use {name}: {predictions.errors.iloc[0]}.")
    domain_warnings = [
        f"{name}: {reason} Do not rely on predictions for such structures."
        for reason in predictions.collect_reasons()
    ]
    return {
        "file": name,
        "inputs": input_values,
        "results": _format_results(predictions, inputs.index[0]),
        "warnings": predictions.warnings + domain_warnings,
        "structure": build_viewer_data(to_validated_geometry(structure)),
        "csv": format_csv(_get_models().build_output_table(inputs, predictions)),
    }


def list_structures(path: Path, name: str, allow_missing_atoms: bool) -> Json:
    """Return each structure of a file, or the reason why it cannot be used."""
    table, problems = _read_upload(path, name, allow_missing_atoms, _PAGE_ADVICE)
    entries = []
    for row in table.to_dict("records"):
        entry = {"id": row["id"], "file": row["file"]}
        if isinstance(missing_atoms := row.get("missing_atoms"), str):
            entry["missing_atoms"] = missing_atoms
        try:
            entry |= _describe_geometry(extract_geometry(row["structure"]))
        except ValueError as error:
            entry["problem"] = _format_problem(error)
        entries.append(entry)
    entries += [{"id": record, "problem": problem} for record, problem in problems.items()]
    return {"structures": entries}


def _describe_geometry(geometry: Geometry) -> Json:
    _check_atom_count(len(geometry.numbers))
    validated_geometry = to_validated_geometry(geometry)
    return {
        "formula": format_formula(validated_geometry, reduced=True),
        "partial_occupancies": format_partial_occupancies(validated_geometry),
        "atoms": round(float(geometry.occupancies.sum()), 3),
        "geometry": {name: np.asarray(value).tolist() for name, value in asdict(geometry).items()},
    }


def assess_structures(
    payloads: list[GeometryPayload], input_values: dict[str, float]
) -> list[Json]:
    """Return each structure's results and viewer data, or the cause of its failure."""
    geometries = [payload.to_geometry() for payload in payloads]
    inputs = pd.DataFrame({"structure": geometries, **input_values})
    predictions = _get_models().predict(inputs, _settings.coverage)
    rows: list[Json] = []
    for row, geometry in enumerate(geometries):
        if row in predictions.errors:
            rows.append({"problem": _format_problem(predictions.errors[row])})
            continue
        results = _format_results(predictions, row)
        for result in results:
            if result["reason"]:
                result["reason"] = replace_extensive_advice(result["reason"])
        viewer_data = build_viewer_data(to_validated_geometry(geometry))
        rows.append({"results": results, "structure": viewer_data})
    return rows


def explain_structure(
    payload: GeometryPayload, input_values: dict[str, float], output_index: int
) -> Json:
    """Return each descriptor group's contribution to the prediction of one output."""
    model_set = _get_models()
    output = label_outputs(model_set.outputs, model_set.input_names)[output_index]
    saved = model_set.models[output["model"]]
    model = saved.model
    if hasattr(model, "target_models_"):
        model = list(model.target_models_.values())[saved.targets.index(output["target"])]
    if not hasattr(model, "background_"):
        raise ValueError(
            "This model stores no training rows to compare with, so it has no explanation."
        )
    inputs = pd.DataFrame({"structure": [payload.to_geometry()], **input_values})
    contributions = explain(model, build_model_input(model, inputs))
    quantity, unit = output["label"], output["unit"]
    if hasattr(model, "predict_proba"):
        quantity, unit = f"{contributions.name} for “{quantity}”", ""
    groups = [
        {**_describe_group_or_input(str(code), contributions.index), "value": value}
        for code, value in contributions.items()
    ]
    totals = {key: float(value) for key, value in contributions.attrs.items()}
    return {"quantity": quantity, "unit": unit, "groups": groups, **totals}


def _describe_group_or_input(code: str, all_codes: pd.Index) -> Json:
    # An input that has the code of one of the model's descriptor groups is suffixed.
    name = code.removesuffix(" (input)")
    if name in _get_models().input_names and f"{code} (input)" not in all_codes:
        return {"name": split_column_name(name)["label"], "description": "The value in the form"}
    return {"code": code, **describe_group(code)._asdict()}


def compute_electronic_structure(payload: GeometryPayload) -> Json:
    # The validated geometry has the viewer's atom order.
    return compute_electronic_data(to_validated_geometry(payload.to_geometry()))


def format_size_limit(settings: Settings) -> str:
    return (
        f"over {settings.max_bytes / 1e6:g} MB, this server's limit. "
        "Split the file, or restart the server with a larger --max-megabytes."
    )


def _read_upload(
    path: Path, name: str, allow_missing_atoms: bool, missing_atoms_advice: str
) -> tuple[pd.DataFrame, dict[str, str]]:
    """Return the structures of an upload, and a message for each of its unreadable records."""

    def adapt_message(message: str) -> str:
        return replace_missing_atoms_advice(message.replace(str(path), name), missing_atoms_advice)

    try:
        tables = list(
            iter_structure_tables(
                path,
                on_error="skip",
                allow_missing_atoms=allow_missing_atoms,
                max_bytes=_settings.max_bytes,
            )
        )
    except SizeLimitError:
        raise ValueError(f"{name} unpacks to {format_size_limit(_settings)}") from None
    except ValueError as error:
        message = adapt_message(str(error))
        if "no structure" in message or "not a valid" in message:
            message += " Upload a file of atoms and their positions, such as a CIF, POSCAR or XYZ."
        raise ValueError(message) from None
    unreadable = {
        record.replace(str(path), name): adapt_message(cause)
        for table in tables
        for record, cause in table.attrs.pop("unreadable").items()
    }
    table = pd.concat(table for table in tables if len(table))
    # A file such as POSCAR takes its id from its directory, which is temporary here.
    ids = table["id"].str.replace(path.parent.name, path.name)
    problems = {record: f"Cannot read {record}: {cause}." for record, cause in unreadable.items()}
    return table.assign(id=ids, file=table["file"].str.replace(str(path), name)), problems


def _check_atom_count(atom_count: int) -> None:
    if atom_count > _settings.max_atoms:
        raise ValueError(
            f"the structure has {atom_count:,} atoms, and this server's limit is "
            f"{_settings.max_atoms:,}. Restart the server with --max-atoms {atom_count}"
        )


def _format_problem(cause: object) -> str:
    return f"Cannot use this structure: {cause}."


def _format_results(predictions: Predictions, row: int) -> list[Json]:
    """Return one row's result for each output."""
    results = []
    for output in _get_models().outputs:
        [fields] = predictions.table.loc[[row], output.name].to_dict("records")
        results.append({"model": output.model, "target": output.target, **_format_result(fields)})
    return results


def _format_result(fields: Json) -> Json:
    # JSON has neither infinity nor NaN.
    fields = {
        key: None if isinstance(value, float) and not np.isfinite(value) else value
        for key, value in fields.items()
    }
    interval = None
    if "low" in fields:
        bounds = {"low": fields.pop("low"), "high": fields.pop("high")}
        interval = {**bounds, "coverage": _settings.coverage}
    probabilities = {
        key.removeprefix("probability_"): fields.pop(key)
        for key in list(fields)
        if key.startswith("probability_")
    }
    prediction = fields.pop("prediction")
    return {
        "prediction": prediction,
        "interval": interval,
        "probabilities": probabilities or None,
        **fields,
    }
