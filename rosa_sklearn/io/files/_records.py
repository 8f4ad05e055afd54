"""Frames from records: mappings in which one field is a structure, and the others are labels."""

import ast
import json
import re
import warnings
from typing import Any

from rosa_sklearn.io._dicts import build_structure
from rosa_sklearn.io.files._errors import FileError, catch_read_error
from rosa_sklearn.io.files._source import Frame, Source

type Record = dict[str, Any]

STRUCTURE_FIELDS = "structure", "cif", "atoms"  # in order of precedence
EXPECTED_CONTENT = "Each record needs CIF text, or a dict from pymatgen, ASE or JARVIS"
_ID_FIELDS = "id", "material_id", "jid"  # the last two are of the Materials Project and JARVIS
_INDEX_FIELDS = "", "Unnamed: 0", "__index_level_0__"  # pandas' names for a saved index
_DICT_TEXT = re.compile(r"""\s*\{.*?['"](sites|atoms_json|lattice_mat)['"]\s*:""", re.DOTALL)
_NUMPY_SCALAR = re.compile(r"\bnp\.\w+\(([^()]*)\)")  # the repr np.float64(1.0)


def parse_json(text: str) -> Any:
    """Parse JSON without importing or calling anything that the text names."""
    return json.loads(text, object_hook=_decode_object)


def decode_objects(value: Any) -> Any:
    """Apply `parse_json`'s treatment of dicts to data from another parser, and drop null fields."""
    if isinstance(value, dict):
        fields = {key: decode_objects(item) for key, item in value.items() if item is not None}
        return _decode_object(fields)
    return [decode_objects(item) for item in value] if isinstance(value, list) else value


def _decode_object(fields: dict[str, Any]) -> Any:
    # pymatgen would import and call whatever "@module" names.
    module = fields.pop("@module", None)
    if module == "numpy" and "data" in fields:
        return fields["data"]
    if module and fields.get("@class") == "Magmom":
        from pymatgen.electronic_structure.core import Magmom

        return Magmom(fields["moment"], fields.get("saxis", (0, 0, 1)))
    return fields


def is_serialized_structure(value: Any) -> bool:
    if isinstance(value, str):
        return "_atom_site" in value or bool(_DICT_TEXT.match(value))
    if not isinstance(value, dict):
        return False
    return isinstance(value.get("sites"), list) or "atoms_json" in value or "lattice_mat" in value


def read_record(record: Record, location: str, source: Source) -> Frame | FileError:
    """Return the record's frame, or an error that names its `location`, such as "record 3"."""
    with warnings.catch_warnings(action="ignore"):  # pymatgen's, which name no file
        frame = catch_read_error("structure", _build_frame, record, source)
    if isinstance(frame, FileError):
        return FileError(f"in {location}, {frame}")
    return frame


def _build_frame(record: Record, source: Source) -> Frame:
    names = [name for name, value in record.items() if is_serialized_structure(value)]
    serialized = record[_choose_structure_field(record, names)]
    labels = {name: value for name, value in record.items() if name not in names}
    indices = [labels.pop(name) for name in _INDEX_FIELDS if name in labels]
    by_normalized_name = {name.lower().replace(" ", "_"): labels[name] for name in labels}
    for candidate in *map(by_normalized_name.get, _ID_FIELDS), *indices:
        if candidate is not None:
            labels["id"] = candidate
            break
    if isinstance(serialized, str) and not _DICT_TEXT.match(serialized):
        structure, own_labels = _read_cif_field(serialized, source)
        return structure, own_labels | labels
    fields = _parse_dict_text(serialized) if isinstance(serialized, str) else serialized
    if "lattice_mat" in fields:  # JARVIS writes "na" for a missing value
        labels = {name: value for name, value in labels.items() if value != "na"}
    try:
        structure = build_structure(fields)
    except ValueError as error:
        raise FileError(f"{str(error).rstrip('.!')}. Correct or remove the record") from error
    return structure, {**(fields.get("properties") or fields.get("atoms_info") or {}), **labels}


def _choose_structure_field(record: Record, names: list[str]) -> str:
    for name in STRUCTURE_FIELDS:
        if name in names:
            return name
        if names and name in record and record[name] is None:  # never substitute another field
            raise FileError(f"the field {name!r} is empty. Correct or remove the record")
    if len(names) > 1:
        raise FileError(f"the fields {names} all hold structures. Rename one to 'structure'")
    if not names:
        raise FileError(explain_missing_structure(list(record.values())))
    return names[0]


def explain_missing_structure(values: list[Any]) -> str:
    if any(isinstance(value, str) and value.startswith("Full Formula") for value in values):
        return (
            "the structure is only pymatgen's printed summary, which is rounded and cannot be "
            'read back. Save Structure.to(fmt="cif") or Structure.as_dict() in that column'
        )
    return f"no structure was found. {EXPECTED_CONTENT}"


def _read_cif_field(text: str, source: Source) -> Frame:
    from rosa_sklearn.io.files.cif._blocks import read_cif_text

    frame, *others = read_cif_text(text, source)
    if others:
        raise FileError(f"the CIF has {len(others) + 1} structures. Keep one in each record")
    if isinstance(frame, FileError):
        raise frame
    return frame


def _parse_dict_text(text: str) -> dict[str, Any]:
    """Parse JSON, or the Python literal that pandas writes for a dict."""
    try:
        if text.lstrip("{ \n").startswith('"'):
            return parse_json(text)
        return decode_objects(ast.literal_eval(_NUMPY_SCALAR.sub(r"\1", text.strip())))
    except (ValueError, SyntaxError) as error:
        raise FileError(
            "the structure's dict is truncated, or neither JSON nor a Python literal. "
            "Save it with Structure.to_json(); spreadsheets truncate cells at 32,767 characters"
        ) from error
