"""The models that are shipped with the package."""

import json
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from rosa_sklearn.persistence import load_model

READY_DIRECTORY = Path(__file__).with_name("ready")
CARDS_FILE = READY_DIRECTORY / "cards.json"


def ready_models() -> pd.DataFrame:
    """Return each ready model's card: what it predicts, from which data, and how well.

    Examples
    --------
    >>> ready_models().loc["band_gap", "unit"]
    'eV'
    """
    cards = json.loads(CARDS_FILE.read_text(encoding="utf-8"))
    return pd.DataFrame.from_dict(cards, orient="index").rename_axis("name")


def ready_model(
    name: str,
    *,
    n_jobs: int | None = None,
    memory: str | PathLike[str] | None = None,
    verbose: int = 0,
    **parameters: Any,
) -> Any:
    """Return a model of crystals that was trained on the Materials Project.

    Parameters
    ----------
    name : str
        "band_gap", "is_metal", "formation_energy", "bulk_modulus", "shear_modulus" or
        "refractive_index". `ready_models` gives their cards.
    n_jobs, memory, verbose
        As for `load_model`.
    **parameters
        Passed to the model's `set_params`. With ``on_error="nan"``, a structure that cannot be
        featurized gets NaN instead of raising an error.

    Examples
    --------
    >>> from ase.build import bulk
    >>> ready_model("is_metal").predict([bulk("Cu"), bulk("Si")]).tolist()
    [True, False]
    """
    if name not in (files := get_ready_model_files()):
        raise ValueError(f"There is no ready model {name!r}. Choose from {', '.join(files)}.")
    model = load_model(files[name], n_jobs=n_jobs, memory=memory, verbose=verbose)
    return model.set_params(**parameters)


def get_ready_model_files() -> dict[str, Path]:
    return {name: READY_DIRECTORY / f"{name}.model" for name in ready_models().index}
