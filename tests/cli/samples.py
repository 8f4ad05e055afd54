"""The labels of the sample crystals, and the files of each supported format."""

import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd

SIZES = np.linspace(4.0, 4.6, 12)
TEMPERATURES = np.random.default_rng(0).permutation(np.linspace(0, 900, 12))

_FORMATS_DIRECTORY = Path(__file__).parents[1] / "io/samples/formats"
_EXPECTED = pd.read_csv(_FORMATS_DIRECTORY / "expected.csv")
_ARCHIVE_FORMATS = ["zip", "tar", "gztar", "bztar", "xztar", "zstdtar"]


def collect_format_files(directory):
    """Return the reader's sample files that must be accepted, and an archive of each type."""
    names = _EXPECTED.loc[_EXPECTED["refusal"].isna(), "file"].unique()
    paths = [_FORMATS_DIRECTORY / name for name in names]
    for archive_format in _ARCHIVE_FORMATS:
        members = _FORMATS_DIRECTORY / "mixed-directory"
        paths.append(Path(shutil.make_archive(str(directory / "set"), archive_format, members)))
    return [path for path in paths if path.is_file()]


def parse_csv(text):
    return pd.read_csv(io.StringIO(text))
