"""CIF text as a gemmi document, with every tag in its CIF 1 spelling."""

import re
from contextlib import suppress
from typing import Any

from gemmi import cif

from rosa_sklearn.io.files._errors import FileError, quote_line

# Text fields and comments are matched only so that the quotes inside them are left alone.
_TRIPLE_QUOTED = re.compile(
    r"""(?ms)^;.*?^; | (?<!\S)\#[^\n]* | (?<!\S)('{3}|"{3})(.*?)\1(?!\S)""", re.X
)
_ITEM = re.compile(
    r"""\A(?s:.*?)(?=^[ \t]*data_)  # the text before the first block
    | ^[ \t]*(?:loop_(?:\s+_\S+)+|_\S+).*  # a loop's tags or one tag, and then its values
      (?:\n;(?s:.*?)\n;.* | \n(?![ \t]*(?:_|loop_|data_)).*)*+""",
    re.I | re.M | re.X,
)
_USED_TAG = re.compile(
    r"(?i)(?<!\S)_(cell|symmetry|space_group|atom_(type|site[_.](?!aniso))|chemical.form|database)"
)
_UNQUOTED_WORDS = re.compile(r"(\n[ \t]*_\S++[ \t]++)([^\s'\"_#]\S*+(?:[ \t]++[^\s_#]\S*+)+)")


def parse_document(text: str) -> cif.Document:
    if "'''" in text or '"""' in text:  # gemmi knows only CIF 1's syntax
        text = _TRIPLE_QUOTED.sub(_convert_to_text_field, text)
    document = None
    with suppress(ValueError):
        document = cif.read_string(text, check_level=0)
    if document is None:
        document = _parse_malformed_text(text)
    for block in document:
        _normalize_tags(block)
    return document


def get_text(block: cif.Block, *tags: str) -> str:
    """Return the value of the first of these tags that has one."""
    for tag in tags:
        column = block.find_values(tag)
        if column and (value := column.str(0).strip()).strip("?."):
            return value
    return ""


def get_number(block: cif.Block, tag: str) -> float:
    return cif.as_number(get_text(block, tag))


def _convert_to_text_field(match: re.Match) -> str:
    return f"\n;{' '.join(match[2].split())}\n;\n" if match[1] else match[0]


def _normalize_tags(block: cif.Block) -> None:
    """Respell tags such as _atom_site.fract_x, and reject a second list of atoms."""
    tags = []
    for item in block:
        pair: Any = item.pair
        if pair:
            tags.append(pair[0])
        elif loop := item.loop:
            tags += loop.tags
    for tag in tags:
        if "." in tag:
            block.find_values(tag).tag = tag.replace(".", "_")
    if tags.count("_atom_site_fract_x") + tags.count("_atom_site.fract_x") > 1:
        raise FileError("a block has two lists of atoms. Start each structure with a data_ line")


def _parse_malformed_text(text: str) -> cif.Document:
    """Repair common violations of the syntax, and drop the items that do not concern structure.

    These are non-ASCII characters, spaces in a block's name or in an unquoted value, and stray
    quotes in titles and authors' names.
    """
    text = "\n" + text.replace("−", "-").encode("ascii", "replace").decode().rstrip("\x1a")
    text = re.sub(r"\n[ \t]*data_.*", lambda match: "\n" + "_".join(match[0].split()), text)
    text = _UNQUOTED_WORDS.sub(r'\1"\2"', text)[1:]
    text = _ITEM.sub(lambda m: m[0] if _USED_TAG.search(m[0]) else "\n" * m[0].count("\n"), text)
    try:
        return cif.read_string(text, check_level=0)
    except ValueError as error:
        if "data_" not in text.lower():
            raise FileError("no structure was found. A CIF starts with a data_ line") from error
        line_number = int(str(error).split(":")[1])
        cause = "breaks the CIF syntax"
        if "number of values" in str(error):
            cause = "starts a loop in which a row has too few or too many values"
        line = quote_line(text.split("\n", line_number)[line_number - 1])
        raise FileError(
            f"line {line_number}, {line}, {cause}. Correct it, or export the file again"
        ) from error
