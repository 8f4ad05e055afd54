"""Write docs/columns.md from the featurizers: python -m tools.make_columns_page"""

from collections.abc import Iterable, Sequence
from pathlib import Path

from ase.data import chemical_symbols

from rosa_sklearn import SiteFeaturizer, make_featurizer
from rosa_sklearn.featurizers.rosa._substitution import SUBSTITUTION_RULES, build_substitution_table

PAGE = Path(__file__).parents[1] / "docs" / "columns.md"
FAMILIES = {
    "rosa": ("ROSA", "rosa.md"),
    "bacd": ("BACD", "bacd.md"),
    "g": ("G", "symmetry-functions.md"),
    "sites": ("Sites", "sites.md"),
}
INTRODUCTION = """\
# Columns and substitutions

<!-- Written by `python -m tools.make_columns_page`. -->

These are the default columns, in order. `make_featurizer()` puts `rosa__`, `bacd__` or `g__` before
each name of ROSA, BACD and G. For the published columns or any other settings, call the
featurizer's `describe_columns()`."""


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(
        "| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines
    )


def iter_column_sections() -> Iterable[str]:
    for key, featurizer in [*make_featurizer().transformer_list, ("sites", SiteFeaturizer())]:
        (title, page), columns = FAMILIES[key], featurizer.describe_columns()
        yield f"## {title}"
        yield f"The {len(columns)} columns of [`{type(featurizer).__name__}`]({page})."
        columns["name"] = "`" + columns["name"] + "`"
        yield format_table(list(columns), columns.to_numpy().tolist())


def iter_substitution_section() -> Iterable[str]:
    yield "## Substitutions"
    yield (
        "The element that ROSA computes in place of each one, under each `substitution` rule. "
        'A change is in bold. `"yttrium"` is the published rule. The default, `"valence"`, '
        "starts from its column here, and may [choose another](rosa.md#substitution)."
    )
    tables = [build_substitution_table(rule) for rule in SUBSTITUTION_RULES]
    rows = []
    for number, symbol in enumerate(chemical_symbols[1:], start=1):
        substitutes = [chemical_symbols[numbers[number]] for numbers in tables]
        rows.append([str(number), symbol, *(s if s == symbol else f"**{s}**" for s in substitutes)])
    yield format_table(["Z", "element", *(f'`"{rule}"`' for rule in SUBSTITUTION_RULES)], rows)


def build_page_text() -> str:
    return "\n\n".join([INTRODUCTION, *iter_column_sections(), *iter_substitution_section()]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(build_page_text(), encoding="utf-8")
