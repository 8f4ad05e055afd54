"""Measure the time and peak memory of ``rosa-sklearn predict`` as one input file grows.

Run ``python -m benchmarks.streaming DATA_DIRECTORY [--counts 10000 100000] [--parts ...]``. The
model uses only BACD, so that reading and writing are a visible part of the time. Each run is a new
process with an empty cache directory. The peak memory is read from Linux's /proc.
"""

import csv
import os
import re
import subprocess
import tempfile
import time
from itertools import cycle, islice, product
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import pandas as pd
from ase import Atoms
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks._common import (
    COMMAND,
    OUTPUT_DIRECTORY,
    build_argument_parser,
    load_dataset,
    print_table,
)
from rosa_sklearn import BACDFeaturizer, StructureRegressor, save_model

TRAINING_ROWS = 1000
CIF = """data_{index}
_cell_length_a {0:.8f}
_cell_length_b {1:.8f}
_cell_length_c {2:.8f}
_cell_angle_alpha {3:.6f}
_cell_angle_beta {4:.6f}
_cell_angle_gamma {5:.6f}
_symmetry_space_group_name_H-M 'P 1'
loop_
_atom_site_type_symbol
_atom_site_fract_x
_atom_site_fract_y
_atom_site_fract_z
"""


def iter_distinct_crystals(crystals, count):
    """Repeat the crystals, each time slightly expanded, so that no row is a cache hit."""
    for index, crystal in enumerate(islice(cycle(crystals), count)):
        atoms = Atoms(crystal.numbers, crystal.positions, cell=crystal.cell, pbc=True)
        atoms.set_cell(atoms.cell * (1 + 1e-3 * (index // len(crystals))), scale_atoms=True)
        yield atoms


def format_cif(index, atoms):
    """ASE's CIF writer would take longer than the benchmark."""
    sites = zip(atoms.symbols, atoms.get_scaled_positions().tolist(), strict=True)
    lines = [f"{symbol} {x:.8f} {y:.8f} {z:.8f}\n" for symbol, (x, y, z) in sites]
    return CIF.format(*atoms.cell.cellpar(), index=index) + "".join(lines)


def write_table(directory, crystals):
    with (path := directory / "crystals.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "cif"])
        writer.writerows((index, format_cif(index, atoms)) for index, atoms in enumerate(crystals))
    return path


def write_archive(directory, crystals):
    with ZipFile(path := directory / "crystals.zip", "w", ZIP_DEFLATED) as archive:
        for index, atoms in enumerate(crystals):
            archive.writestr(f"{index}.cif", format_cif(index, atoms))
    return path


PARTS = {"table": write_table, "archive": write_archive}


def run_predict(model_path, source, directory):
    """Return the command's row count, wall time, CPU time and peak resident memory in MB."""
    output, report = directory / "out.csv", directory / "peak"
    # A child's ru_maxrss starts from its parent's, but VmHWM restarts at exec.
    record_peak = (
        "import atexit, pathlib; "
        f"atexit.register(lambda: pathlib.Path({str(report)!r}).write_text("
        "pathlib.Path('/proc/self/status').read_text())); "
    )
    command = [*COMMAND[:-1], record_peak + COMMAND[-1], "predict", model_path, source]
    start_times, start = os.times(), time.perf_counter()
    subprocess.run(
        [*command, "--output", output, "--cache", directory / "cache"],
        check=True,
        stderr=subprocess.DEVNULL,
    )
    wall_seconds, times = time.perf_counter() - start, os.times()
    cpu_seconds = sum(times[2:4]) - sum(start_times[2:4])
    peak_kilobytes = int(re.search(r"VmHWM:\s*(\d+)", report.read_text())[1])
    return len(pd.read_csv(output, usecols=["id"])), wall_seconds, cpu_seconds, peak_kilobytes / 1e3


def main():
    parser = build_argument_parser(__doc__, PARTS)
    parser.add_argument("--counts", type=int, nargs="+", default=[10_000, 30_000, 100_000])
    arguments = parser.parse_args()
    table = load_dataset(arguments.data, "mp_gap_eform")
    crystals, training = table["structure"].tolist(), table.sample(TRAINING_ROWS, random_state=0)
    estimator = make_pipeline(StandardScaler(), Ridge())
    model = StructureRegressor(BACDFeaturizer(), estimator, target="plain", extensive=False)
    model.fit(training["structure"], training["band_gap_eV"])
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    save_model(model, model_path := OUTPUT_DIRECTORY / "streaming.model")

    def iter_rows():
        for part, count in product(arguments.parts, arguments.counts):
            with tempfile.TemporaryDirectory(dir=OUTPUT_DIRECTORY) as name:
                source = PARTS[part](Path(name), iter_distinct_crystals(crystals, count))
                row_count, wall, cpu, peak = run_predict(model_path, source, Path(name))
            figures = f"{wall:.1f}", f"{cpu:.1f}", f"{1e3 * cpu / row_count:.2f}", f"{peak:.0f}"
            yield part, f"{row_count:,}", *figures

    header = ["input", "structures", "wall, s", "CPU, s", "CPU, ms a structure", "peak memory, MB"]
    print_table(header, iter_rows())


if __name__ == "__main__":
    main()
