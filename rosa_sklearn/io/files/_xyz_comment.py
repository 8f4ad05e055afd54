"""The key=value pairs on the second line of an XYZ frame.

ASE's parser departs from the specification: its keys are case-sensitive, it loses nested arrays
and leading zeros, and it makes a label of every word of a plain comment.
"""

import json
import re
from functools import lru_cache
from typing import Any

import numpy as np

from rosa_sklearn.io.files._errors import FileError, quote_line

_QUOTED = r""" "(?:[^"\\]|\\.)*+" | '[^']*+' """
_ENCLOSED = rf"{_QUOTED} | \[(?:[^][]|\[[^][]*+])*+] | \{{[^{{}}]*+}}"
_EXTENDED_PAIR = re.compile(rf"({_QUOTED} | [^\s=]+) (?: \s*=\s* ({_ENCLOSED} | \S+) )?", re.X)
_PAIR_IN_TEXT = re.compile(
    rf"""(?<![^\s,;])
    (?![CNOS][CNOSHF\dcn()]*=[CNOS])  # a double bond, as in CH2=CH2
    ([^\W\d][\w.()/-]*) \s*=\s* ({_ENCLOSED} | [^\s="';]*[^\s="';,])""",
    re.X,
)
_PROPERTIES_KEY = re.compile(r"""(?i)\bproperties"?\s*=\s*["']?\w+:\w:""")
_UNPARSED_CELL = re.compile(
    r"(?i)(lattice|cell|box)[^\s\d]{0,20}\W+([-+]?\d[-+.\de]*+[^\w=]+){5}\d"
)
_BOHR_UNITS = re.compile(r"(?i)\bunits?\s*[=:]\W*bohr")
_DECIMAL = re.compile(r"-?[0-9]+\.[0-9]+")
_INTEGER = re.compile(r"[-+]?(0|[1-9]\d{0,17})")
_REAL = re.compile(r"(?i)[-+]?((\d+\.\d*|\.\d+|0|[1-9]\d*)([de][-+]?\d+)?|nan|inf)")
_BOOLEANS = dict.fromkeys(["T", "true", "True", "TRUE"], True)
_BOOLEANS |= dict.fromkeys(["F", "false", "False", "FALSE"], False)
_COLUMN_NAMES = {name.lower(): name for name in ("species", "pos", "Z", "initial_charges")}
_COLUMN_NAMES |= {"positions": "pos", "symbols": "species", "numbers": "Z", "element": "species"}
_COLUMN_NAMES |= {"charge": "charge", "charges": "charge"}
_COLUMN_NAMES |= dict.fromkeys(["occupancy", "occupancies", "occ"], "occupancy")
_MAX_COLUMNS = 100_000


def parse_comment(line: str) -> dict[str, Any]:
    """Return the pairs in the form that ASE's reader expects. Plain XYZ may have other words."""
    is_extended = _PROPERTIES_KEY.search(line)
    info: dict[str, Any] = {}
    for key, text in (_EXTENDED_PAIR if is_extended else _PAIR_IN_TEXT).findall(line):
        key = _unquote_text(key)
        name, value = key.lower(), _parse_value(text or "T")
        if name == "properties" and is_extended:
            key, value = "Properties", _normalize_properties(value)
        elif name == "lattice" and _is_lattice(value):
            key, value = "Lattice", np.diag(value) if value.size == 3 else value.reshape(3, 3).T
        elif name == "pbc":
            key, value = "pbc", _parse_pbc(value)
        elif key in ("stress", "virial") and np.shape(value) == (9,):
            value = value.reshape(3, 3).T
        elif (name in ("id", "uid") or name.endswith("_id")) and not isinstance(value, np.integer):
            value = _unquote_text(text)  # 1.10 and 1e5 are names here
        elif key == "Lattice":  # a word, as in Lattice=fcc, which ASE would parse as the cell
            key = "lattice"
        info[key] = value
    if "Lattice" not in info and _UNPARSED_CELL.search(line):
        raise FileError(
            f"the cell in {quote_line(line)} cannot be read, and a crystal must not become a "
            'molecule. Write its three vectors as Lattice="ax ay az bx by bz cx cy cz"'
        )
    if _BOHR_UNITS.search(line):
        raise FileError(f"the lengths are in bohr: {quote_line(line)}. Convert them to Å")
    return info


def _is_lattice(value: Any) -> bool:
    return np.size(value) in (3, 9) and np.asarray(value).dtype.kind in "if"


def _unquote_text(text: str) -> str:
    if len(text) > 1 and text[0] + text[-1] in ('""', "''", "{}", "[]"):
        text = text[1:-1]
    if "\\" in text:
        return re.sub(r"\\(.)", lambda match: "\n" if match[1] == "n" else match[1], text)
    return text


def _parse_value(text: str) -> Any:
    if _DECIMAL.fullmatch(text):  # the most common value
        return np.float64(text)
    content = _unquote_text(text)
    if content.startswith("_JSON "):
        data = json.loads(content.removeprefix("_JSON "))
        return np.array(data) if isinstance(data, list) else data
    tokens = re.findall(r"[^][\s,]+", content)
    values: Any
    if all(map(_INTEGER.fullmatch, tokens)):
        values = np.array(tokens, np.int64)
    elif all(map(_REAL.fullmatch, tokens)):
        values = np.array([token.lower().replace("d", "e") for token in tokens], float)
    elif all(token in _BOOLEANS for token in tokens):
        values = [_BOOLEANS[token] for token in tokens]
    else:
        return content
    if len(tokens) < 2:
        return values[0] if tokens else content
    return np.reshape(values, (content.count("["), -1)) if content[0] == "[" else values


def _parse_pbc(value: Any) -> np.ndarray:
    flags = value
    if isinstance(value, str):  # ASE would interpret any text as true
        initials = re.findall(r"\b\w", value.lower())
        flags = [{"t": True, "f": False}.get(initial) for initial in initials]
    if np.size(flags) not in (1, 3) or None in np.ravel(flags).tolist():
        raise FileError(f'pbc={value!s} is not three truth values. Write it as in pbc="T T F"')
    return np.broadcast_to(flags, 3).astype(bool)


@lru_cache(maxsize=256)
def _normalize_properties(text: str) -> str:
    """Return the value of Properties, with the special column names in ASE's spelling."""
    columns = re.findall(r"([^:]+):([SRILsril]):(\d+)", text)
    original_names = [name for name, _, _ in columns]
    names: list[str] = []
    for name in original_names:
        canonical = _COLUMN_NAMES.get(name.lower(), name)
        # A scalar z beside the species is a height or a valence, not the atomic number.
        is_other_z = canonical == "Z" and "species" in text.lower()
        names.append(name if is_other_z or canonical in original_names + names else canonical)
    if (
        3 * len(columns) != len(text.strip(":").split(":"))
        or "pos" not in names
        or not {"species", "Z"} & set(names)
        or sum(int(width) for _, _, width in columns) > _MAX_COLUMNS
    ):
        raise FileError(
            f"Properties={quote_line(text)} does not describe columns of elements and positions. "
            "Write it as in species:S:1:pos:R:3"
        )
    return ":".join(
        f"{name}:{type_code.upper()}:{width}"
        for name, (_, type_code, width) in zip(names, columns, strict=True)
    )
