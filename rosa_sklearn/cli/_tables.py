"""Tables for a terminal. Users' text is escaped, and never interpreted as Rich markup."""

import math
from collections.abc import Mapping
from typing import Any

import pandas as pd
from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text
from tqdm import tqdm

from rosa_sklearn.cli._messages import escape_control_characters
from rosa_sklearn.inference import ModelOutput, ModelSet, Predictions

_DEFAULT_DIGITS = 4  # significant, for a prediction without a finite interval
_MAX_DIGITS = 10
_FIXED_POINT_EXPONENTS = range(-4, 7)
_VERDICTS = {True: Text("✓ familiar", "green"), False: Text("! unfamiliar", "bold yellow")}
_NO_VERDICT = Text("not judged", "dim")


def print_predictions(
    models: ModelSet,
    inputs: pd.DataFrame,
    predictions: Predictions,
    units: Mapping[str, str],
    coverage: float,
) -> None:
    """Print one line per row and output, so that the width does not grow with the model count.

    `units` has the unit of each ready model, by its name.
    """
    results = predictions.table.drop(index=predictions.errors.index)
    keys = _select_key_columns(models, inputs.loc[results.index])
    titles = [_format_title(models, output, units) for output in models.outputs]
    has_several_outputs = len(titles) > 1

    table = _create_table()
    for name in keys:
        table.add_column(_to_text(name), overflow="fold")
    if has_several_outputs:
        table.add_column("property", overflow="fold")
    value_title = "prediction" if has_several_outputs else titles[0]
    table.add_column(_to_text(value_title), justify="right", overflow="fold")
    field_names = set(results.columns.get_level_values(1))
    uncertainty_title = f"{coverage * 100:g}% interval" if "low" in field_names else ""
    table.add_column(uncertainty_title, justify="right", no_wrap=True)
    table.add_column("verdict", no_wrap=True)

    records_by_output = [results[output.name].to_dict("records") for output in models.outputs]
    for row, key_values in enumerate(keys.itertuples(index=False)):
        cells = [_to_text(value) for value in key_values]
        for title, records in zip(titles, records_by_output, strict=True):
            property_cells = [_to_text(title)] if has_several_outputs else []
            value, uncertainty = format_prediction(records[row])
            familiar = records[row]["familiar"]
            verdict = _NO_VERDICT if pd.isna(familiar) else _VERDICTS[bool(familiar)]
            table.add_row(*cells, *property_cells, _to_text(value), _to_text(uncertainty), verdict)
            cells = [Text()] * len(cells)
        if has_several_outputs:
            table.add_section()
    with tqdm.external_write_mode(nolock=True):  # the reader's progress bar may still be open
        _create_console().print(table)


def print_model_cards(cards: pd.DataFrame) -> None:
    table = _create_table()
    table.add_column("model", no_wrap=True)
    for title in "test error", "90% intervals held", "training rows", "test rows":
        table.add_column(title, justify="right")
    for name, card in cards.iterrows():
        table.add_row(
            str(name),
            f"{card['error']:.3g} {card['unit']}".strip(),
            "" if pd.isna(card["coverage"]) else f"{card['coverage']:.0%}",
            f"{card['training_rows']:,}",
            f"{card['test_rows']:,}",
        )
    console = _create_console()
    console.print(table)
    for name, card in cards.iterrows():
        console.print(Text(f"\n{name}", "bold"))
        description = f"{card['meaning']} {card['theory']} The error is the {card['measure']}."
        console.print(Padding.indent(description, 2))
        console.print(Padding.indent(Text(f"Data: {card['data']}", "dim"), 2))


def format_prediction(fields: Mapping[str, Any]) -> tuple[str, str]:
    """Return one row of `assess` as its prediction, and its interval or class probability.

    Numbers are rounded to the second significant digit of the interval's half-width.
    """
    prediction = fields["prediction"]
    if (probability := fields.get(f"probability_{prediction}")) is not None:
        return str(prediction), "p > 0.99" if probability > 0.99 else f"p = {probability:.2f}"
    if not isinstance(prediction, float):
        return str(prediction), ""
    low, high = fields.get("low", -math.inf), fields.get("high", math.inf)
    half_width = (high - low) / 2
    if not 0 < half_width < math.inf:
        interval = f"{low:g} to {high:g}".replace("inf", "∞") if "low" in fields else ""
        return _format_number(prediction, _get_exponent(prediction) + 1 - _DEFAULT_DIGITS), interval
    last_exponent = _get_exponent(half_width) - 1
    value, low_text, high_text = (_format_number(x, last_exponent) for x in (prediction, low, high))
    return value, f"{low_text} to {high_text}"


def _format_number(number: float, last_exponent: int) -> str:
    """Return the number with its digits down to that of ``10**last_exponent``."""
    exponent = _get_exponent(number)
    if number == 0 and last_exponent + 1 not in _FIXED_POINT_EXPONENTS:
        return "0"
    last_exponent = max(last_exponent, exponent + 1 - _MAX_DIGITS)
    if max(exponent, last_exponent + 1) in _FIXED_POINT_EXPONENTS:
        return f"{number:z.{max(-last_exponent, 0)}f}"
    return f"{number:.{max(exponent - last_exponent, 0)}e}"


def _get_exponent(number: float) -> int:
    return math.floor(math.log10(abs(number))) if number and math.isfinite(number) else 0


def _select_key_columns(models: ModelSet, inputs: pd.DataFrame) -> pd.DataFrame:
    """Return the columns that identify the rows; `file` only if the ids alone do not."""
    names = ["id"]
    if inputs[["id", "file"]].drop_duplicates()["id"].duplicated().any():
        names.append("file")
    if models.site_column is not None:
        names.append(models.site_column)
    return inputs[names].join(inputs[models.input_names].map("{:g}".format), rsuffix="_input")


def _format_title(models: ModelSet, output: ModelOutput, units: Mapping[str, str]) -> str:
    """A user's target has no recorded unit other than what its name says."""
    if output.model not in units or len(models.models[output.model].targets) > 1:
        return output.name
    return f"{output.model} ({units[output.model]})" if units[output.model] else output.model


def _to_text(value: object) -> Text:
    return Text(escape_control_characters(str(value)))


def _create_table() -> Table:
    return Table(box=box.HORIZONTALS, show_edge=False, pad_edge=False, collapse_padding=True)


def _create_console() -> Console:
    return Console(markup=False, emoji=False, highlight=False)
