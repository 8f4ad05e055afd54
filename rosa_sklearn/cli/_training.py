"""The train command."""

from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone

from rosa_sklearn.cli._context import (
    CommandContext,
    check_numeric_label,
    check_row_count,
    get_label_column,
)
from rosa_sklearn.cli._messages import print_diagnostic
from rosa_sklearn.cli._scores import format_classification_scores, format_regression_scores
from rosa_sklearn.featurizers import featurize_structures
from rosa_sklearn.io import format_truncated_list
from rosa_sklearn.models import find_graph_sources, make_classifier, make_regressor
from rosa_sklearn.persistence import save_model

_MIN_GROUP_COUNT = 5
_RESULT_SUFFIXES = (
    "low",
    "high",
    "familiar",
    "reason",
    "nearest",
    "nearest_formula",
    "nearest_label",
)
_SITE_COLUMN = "site"


class TrainingOptions(NamedTuple):
    """The options that only `train` has."""

    targets: list[str]
    inputs: list[str]
    group: str | None
    classes: bool
    extensive: bool | None
    bounds: tuple[float | None, float | None]
    form: str | None
    preset: str
    seed: int
    sites: bool
    network: bool


def train_on_files(context: CommandContext, options: TrainingOptions) -> None:
    _check_label_names(options)
    context.check_output()
    assert context.output is not None
    site_columns = [_SITE_COLUMN] if options.sites else []
    group_columns = [options.group] if options.group else []
    table = context.read_table([*options.targets, *options.inputs, *group_columns, *site_columns])
    if options.sites:
        table = context.expand_sites(table, _SITE_COLUMN, options.targets)
    table = _drop_unlabelled_rows(table, options.targets)
    table, is_classifier = _convert_targets(context, table, options)
    model = _create_model(table, options, is_classifier, context.run_options)
    for name in options.inputs:
        check_numeric_label(table, name)
        table = context.convert_to_numeric(table, name)
    _encode_groups(table, options.group)  # reports invalid groups before the featurization

    featurizer = clone(model.featurizer)  # stateless, so it needs no labels
    needs_graphs = bool(find_graph_sources(model, len(table)))
    structures = table[["structure", *site_columns]]
    features = featurize_structures(featurizer, structures, skip_errors=True, graphs=needs_graphs)
    table = context.skip_failures(table, features.failures)
    features = features.drop_failures()
    groups = _encode_groups(table, options.group)
    # The ids become the index, so that they name the nearest training rows.
    X = table[["structure", *site_columns, *options.inputs]].set_axis(table["id"])
    y = table[options.targets]
    if is_classifier:
        y = y.apply(_convert_class_labels)
    model.fit_features(
        X, y, featurizer.fit(structures), features, groups=groups if options.group else None
    )
    save_model(model, context.output, target=", ".join(options.targets))

    target_models = getattr(model, "target_models_", {options.targets[0]: model})
    row_count = np.any([each.groups_ >= 0 for each in target_models.values()], axis=0).sum()
    row_noun = "sites" if options.sites else "structures"
    print_diagnostic(f"Wrote {context.output}, trained on {row_count:,} {row_noun}.")
    for name, target_model in target_models.items():
        is_used = target_model.groups_ >= 0
        used_groups = target_model.groups_[is_used]
        if is_classifier:
            scores = format_classification_scores(
                target_model, X[is_used], y[name][is_used], used_groups, options.seed
            )
        else:
            scores = format_regression_scores(
                y[name].to_numpy(), target_model.held_out_predictions_
            )
        suffix = f" for {name}" if len(options.targets) > 1 else ""
        print(f"Held-out {_describe_groups(used_groups, options)}{suffix}: {scores}")


def _check_label_names(options: TrainingOptions) -> None:
    if overlap := [name for name in options.targets if name in options.inputs]:
        raise ValueError(f"{overlap[0]} cannot be both the target and an input.")
    for name, suffix in product(options.targets, _RESULT_SUFFIXES):
        if f"{name}_{suffix}" in options.targets:
            raise ValueError(f"{name}_{suffix} names a result of the target {name}. Rename it.")


def _describe_groups(groups: np.ndarray, options: TrainingOptions) -> str:
    if options.group:
        return f"whole groups of {options.group}"
    group_count = len(np.unique(groups))
    if options.sites:
        return f"sites, in {group_count:,} groups that keep each structure whole"
    if group_count == len(groups):
        return "structures"
    return f"structures, in {group_count:,} groups of near-duplicates"


def _drop_unlabelled_rows(table: pd.DataFrame, targets: list[str]) -> pd.DataFrame:
    for target in targets:
        if (is_missing := get_label_column(table, target).isna()).all():
            raise ValueError(f"No structure has a value of {target}.")
        if is_missing.any():
            missing = table[is_missing]
            names = dict.fromkeys(missing["id"] + " (" + missing["file"] + ")")
            print_diagnostic(
                f"Warning: {len(missing):,} of {len(table):,} structures have no {target}: "
                f"{format_truncated_list(list(names))}."
            )
    return table.dropna(subset=targets, how="all")


def _convert_targets(
    context: CommandContext, table: pd.DataFrame, options: TrainingOptions
) -> tuple[pd.DataFrame, bool]:
    """Return the rows with valid labels, and whether the targets are classes."""
    class_targets = []
    for name in options.targets:
        if options.classes or _is_categorical(table[name].dropna()):
            class_targets.append(name)
            continue
        numeric_table = context.convert_to_numeric(table, name, allow_missing=True)
        check_row_count(len(numeric_table))
        is_binary = set(numeric_table[name].dropna()) == {0, 1}
        if is_binary:
            class_targets.append(name)
        if not is_binary or len(numeric_table) < len(table):  # True and False stay booleans
            table = numeric_table
    if class_targets and class_targets != options.targets:
        raise ValueError(
            f"{class_targets[0]} holds classes, and another target holds numbers. "
            "Train a model for each."
        )
    return table, bool(class_targets)


def _create_model(
    table: pd.DataFrame, options: TrainingOptions, is_classifier: bool, run_options: dict
) -> Any:
    arguments = {"preset": options.preset, "random_state": options.seed, **run_options}
    arguments["network"] = "auto" if options.network else False
    if options.sites:
        arguments["site_column"] = _SITE_COLUMN
    if is_classifier:
        if options.extensive or options.form or options.bounds != (None, None):
            raise ValueError(
                "--extensive, --form, --minimum and --maximum do not apply to classes."
            )
        return make_classifier(**arguments)
    for name in options.targets:
        values = table[name].dropna()
        if len(outliers := values[values.clip(*options.bounds) != values]):
            row = table.loc[outliers.index[0]]
            raise ValueError(
                f"{row['id']} ({row['file']}) has {name} = {row[name]:g}, "
                "beyond --minimum or --maximum."
            )
    extensive = "auto" if options.extensive is None else options.extensive
    model = make_regressor(**arguments, extensive=extensive, bounds=options.bounds)
    return model.set_params(target=options.form) if options.form else model


def _is_categorical(labels: pd.Series) -> bool:
    """Return whether the labels are class names, rather than numbers with a few invalid values."""
    strings = labels[pd.to_numeric(labels, errors="coerce").isna()]
    if len(strings) <= len(labels) / 2:
        return False
    if labels.nunique() > max(len(labels) / 2, 2):
        raise ValueError(
            f"{labels.name} holds text such as {strings.iloc[0]!r} that seldom repeats. "
            "Give plain numbers, or --classes if these are classes."
        )
    return True


def _convert_class_labels(labels: pd.Series) -> pd.Series:
    # Missing values have turned integers into floats, and booleans into objects.
    labels = labels.convert_dtypes()
    return labels if labels.dtype.kind in "bi" else labels.astype("string")


def _encode_groups(table: pd.DataFrame, group: str | None) -> np.ndarray:
    """Return each row's group number. Without a `group` column, each row is a group."""
    check_row_count(len(table))
    codes = pd.factorize(get_label_column(table, group))[0] if group else np.arange(len(table))
    if codes.min() < 0:
        row = table.iloc[codes.argmin()]
        raise ValueError(
            f"{row['id']} ({row['file']}) has no {group}. With --group, every structure needs one."
        )
    if (group_count := codes.max() + 1) < _MIN_GROUP_COUNT:
        noun = f"values of {group}" if group else "structures"
        raise ValueError(f"Training needs at least {_MIN_GROUP_COUNT} {noun}; got {group_count}.")
    return codes
