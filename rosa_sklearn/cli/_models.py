"""Resolving the model arguments of a command, and the models command."""

import sys
from collections.abc import Mapping
from pathlib import Path

from rosa_sklearn.cli._tables import print_model_cards
from rosa_sklearn.discovery import get_ready_model_files, ready_models
from rosa_sklearn.io import write_table

_ALL_MODELS = "all"


def resolve_model_files(arguments: list[Path]) -> dict[str, Path]:
    """Return the model files by name. A user's file takes precedence over a ready model."""
    ready_files = get_ready_model_files()
    model_files: dict[str, Path] = {}
    for argument in arguments:
        if argument.expanduser().is_file():
            matches = {argument.stem: argument}
        elif str(argument) == _ALL_MODELS:
            matches = ready_files
        elif str(argument) in ready_files:
            matches = {str(argument): ready_files[str(argument)]}
        else:
            raise ValueError(
                f"{argument} is neither a model file nor a ready model: {', '.join(ready_files)}."
            )
        for name, path in matches.items():
            if (other_path := model_files.setdefault(name, path)) != path:
                raise ValueError(
                    f"{other_path} and {path} would both be called {name}. Rename one."
                )
    return model_files or ready_files


def split_arguments(first: Path, others: list[Path]) -> tuple[dict[str, Path], list[Path]]:
    """Split the arguments of `predict` into the model files, which come first, and the sources."""
    ready_names = [*get_ready_model_files(), _ALL_MODELS]
    for index, argument in enumerate(others):
        is_model_file = argument.suffix == ".model" and not argument.is_dir()
        is_ready_model = str(argument) in ready_names and not argument.exists()
        if not is_model_file and not is_ready_model:
            return resolve_model_files([first, *others[:index]]), others[index:]
    raise ValueError("After the models, name the structure files or directories.")


def get_ready_model_units(model_files: Mapping[str, Path]) -> dict[str, str]:
    """Return the unit of each of these models that is a ready model."""
    ready_files, units = get_ready_model_files(), ready_models()["unit"]
    return {
        name: units[name] for name, path in model_files.items() if ready_files.get(name) == path
    }


def list_ready_models() -> None:
    if sys.stdout.isatty():
        print_model_cards(ready_models())
    else:
        write_table(ready_models().reset_index(), None)
