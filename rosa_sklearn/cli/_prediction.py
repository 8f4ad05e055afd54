"""The predict command, which streams the structures in chunks."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import pandas as pd

from rosa_sklearn.cli._context import (
    CommandContext,
    check_numeric_label,
    check_row_count,
    format_label_names,
)
from rosa_sklearn.cli._messages import print_diagnostic
from rosa_sklearn.cli._models import get_ready_model_units
from rosa_sklearn.cli._tables import print_predictions
from rosa_sklearn.inference import ModelSet, Predictions, parse_input_value
from rosa_sklearn.io import TABLE_SUFFIXES, open_table_writer
from rosa_sklearn.persistence import open_model

_MAX_UNFAMILIAR_WARNINGS = 10


def predict_files(
    context: CommandContext,
    model_files: Mapping[str, Path],
    assignments: Sequence[str],
    coverage: float,
) -> None:
    context.check_output(*model_files.values(), suffixes=TABLE_SUFFIXES)
    models = ModelSet({name: open_model(path, sites=True) for name, path in model_files.items()})
    models.set_run_options(**context.run_options)
    warning_summary = _WarningSummary(context)

    def iter_predictions() -> Iterator[tuple[pd.DataFrame, Predictions]]:
        for inputs in _iter_inputs(context, models, assignments):
            predictions = models.predict(inputs, coverage)
            if len(context.skip_rows(inputs, predictions.errors.to_dict())):
                warning_summary.add_chunk(inputs, predictions)
                yield inputs, predictions
        check_row_count(warning_summary.row_count)

    if context.output is None and sys.stdout.isatty():
        units = get_ready_model_units(model_files)
        for inputs, predictions in iter_predictions():
            print_predictions(models, inputs, predictions, units, coverage)
    else:
        with open_table_writer(context.output) as write_chunk:
            for inputs, predictions in iter_predictions():
                write_chunk(models.build_output_table(inputs, predictions))
    warning_summary.print_warnings()


def _iter_inputs(
    context: CommandContext, models: ModelSet, assignments: Sequence[str]
) -> Iterator[pd.DataFrame]:
    """Yield non-empty tables of the structures with the models' other input columns."""
    site_column = models.site_column
    names = models.input_names if site_column is None else [*models.input_names, site_column]
    values = _parse_assignments(assignments, names)
    for chunk_index, chunk in enumerate(context.iter_tables(names)):
        table = chunk.assign(**values)
        if site_column is not None:
            table = context.expand_sites(table, site_column)
            table[site_column] = table[site_column].convert_dtypes()  # 3, not 3.0
        if chunk_index == 0:  # later, a missing input skips its rows and keeps the finished ones
            _check_input_columns(table, models.input_names)
        table = table.reindex(columns=table.columns.union(models.input_names, sort=False))
        for name in models.input_names:
            table = context.convert_to_numeric(table, name)
        if len(table):
            yield table


def _parse_assignments(assignments: Sequence[str], input_names: list[str]) -> dict[str, float]:
    values = {}
    for assignment in assignments:
        name, _, text = assignment.rpartition("=")
        if name not in input_names:
            raise ValueError(
                f"--set {assignment} must be NAME=VALUE, for an input in {input_names}."
            )
        values[name] = parse_input_value(name, text)
    return values


def _check_input_columns(table: pd.DataFrame, input_names: list[str]) -> None:
    for name in input_names:
        if name not in table:
            raise ValueError(
                f"The model needs {name}. Give --set {name}=VALUE, or a label of that name. "
                f"Found: {format_label_names(table)}."
            )
        check_numeric_label(table, name)


class _WarningSummary:
    """The warnings of all chunks, in bounded memory, to be printed after the results."""

    def __init__(self, context: CommandContext) -> None:
        self.row_count = 0
        self._context = context
        self._model_warnings: dict[str, None] = {}
        self._unfamiliar_warnings: list[str] = []
        self._unfamiliar_count = 0

    def add_chunk(self, inputs: pd.DataFrame, predictions: Predictions) -> None:
        self.row_count += len(inputs) - len(predictions.errors)
        self._model_warnings |= dict.fromkeys(predictions.warnings)
        reasons = predictions.collect_reasons()
        self._unfamiliar_count += len(reasons)
        listed = reasons.head(_MAX_UNFAMILIAR_WARNINGS - len(self._unfamiliar_warnings))
        self._unfamiliar_warnings += [
            f"{self._context.format_row_name(inputs, row)} is unfamiliar. {reason}"
            for row, reason in listed.items()
        ]

    def print_warnings(self) -> None:
        messages = [*self._model_warnings, *self._unfamiliar_warnings]
        if self._unfamiliar_count:
            summary = (
                f"Do not rely on unfamiliar rows: {self._unfamiliar_count:,} of {self.row_count:,}."
            )
            if self._unfamiliar_count > _MAX_UNFAMILIAR_WARNINGS:
                summary += " The _reason columns of the CSV or Parquet output give every reason."
            messages.append(summary)
        for message in messages:
            print_diagnostic(f"Warning: {message}")
