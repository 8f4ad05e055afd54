"""Reading files: real CIFs against a second reader, scaling, and the cost of rejecting a file.

python -m benchmarks.reading DATA
"""

import csv
import gc
import gzip
import io
import json
import subprocess
import sys
import tarfile
import time
import warnings
import zipfile
from collections.abc import Callable, Iterator
from itertools import batched, cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ase.io
import gemmi
import numpy as np
import pandas as pd
from ase.build import bulk
from gemmi import cif
from pymatgen.core import Composition, Structure
from pymatgen.io.cif import CifParser
from scipy.spatial import cKDTree

from benchmarks._common import build_argument_parser, print_table
from rosa_sklearn import read_structures
from rosa_sklearn.io import iter_structure_tables, to_validated_geometry

CIF_SETS = "cod_cifs", "obelix_cifs", "superconductors_cifs"
CHECKS = "off its formula", "unlike pymatgen", "fails the input check"
SMALL_COUNT, LARGE_COUNT = 2_000, 100_000
# Prints CPU seconds and MB added. VmHWM, because getrusage's peak is inherited from the parent.
STREAMING_SCRIPT = """
import sys, time
from rosa_sklearn.io import iter_structure_tables
def get_peak_megabytes():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1024
def stream_file(path):
    try:
        return sum(map(len, iter_structure_tables(path)))
    except ValueError:
        return 0
for path in sys.argv[2:]:  # load the code
    stream_file(path)
before, start = get_peak_megabytes(), time.process_time()
row_count = stream_file(sys.argv[1])
print(row_count, time.process_time() - start, get_peak_megabytes() - before)
"""


def extract_cifs(data: Path, name: str, scratch: Path) -> list[Path]:
    with tarfile.open(data / f"{name}.tar.gz") as archive:
        archive.extractall(scratch / name, filter="data")
    return sorted((scratch / name).rglob("*.cif"))


def time_call(function: Callable, argument: Any) -> tuple[float, Any]:
    """Return the CPU seconds and the result."""
    gc.freeze()  # or one reader would pay for a collection over both readers' earlier results
    start = time.process_time()
    result = function(argument)
    return time.process_time() - start, result


def stream_in_subprocess(path: Path, *warm_up_paths: Path) -> list[float]:
    """Return the number of rows, the CPU seconds, and the MB added to the process."""
    command = [sys.executable, "-c", STREAMING_SCRIPT, path, *warm_up_paths]
    return list(map(float, subprocess.check_output(command, text=True).split()))


def read_cifs(paths: list[Path]) -> tuple[dict[str, Structure], dict[str, str]]:
    table = read_structures(paths, on_error="skip")
    return dict(zip(table["file"], table["structure"], strict=True)), table.attrs["unreadable"]


def read_cifs_with_pymatgen(paths: list[Path]) -> dict[str, Structure]:
    structures = {}
    for path in paths:
        try:
            parser = CifParser(path, occupancy_tolerance=1.01)
            structures[str(path)] = parser.parse_structures(primitive=False, on_error="raise")[0]
        except Exception:
            continue
    return structures


def is_same_structure(actual: Structure, reference: Structure) -> bool:
    """Return whether every site has a counterpart within 0.002 of the cell, with equal species."""
    if len(actual) != len(reference):
        return False
    if not np.allclose(actual.lattice.matrix, reference.lattice.matrix):
        return False
    tree = cKDTree(reference.frac_coords % 1 % 1, boxsize=1)
    distances, indices = tree.query(actual.frac_coords % 1 % 1, p=np.inf)
    return distances.max() < 0.002 and all(
        site.species.element_composition.almost_equals(
            reference[index].species.element_composition, rtol=0, atol=0.01
        )
        for site, index in zip(actual, indices, strict=True)
    )


def compute_formula_error(path: str, structure: Structure) -> float:
    """Return the largest difference of an element's atomic fraction from the file's formula."""
    text = cif.as_string(cif.read(path)[-1].find_value("_chemical_formula_sum") or "?")
    if not text:
        return 0.0
    differences = np.zeros(119)
    for sign, composition in (1, Composition(text)), (-1, structure.composition):
        for element, fraction in composition.fractional_composition.items():
            differences[element.Z] += sign * fraction
    return np.abs(differences).max()


def find_failed_checks(path: str, structure: Structure, reference: Structure | None) -> dict:
    failures = {}
    if (formula_error := compute_formula_error(path, structure)) > 0.01:
        failures["off its formula"] = f"by {formula_error:.3f}"
    if reference is None:
        failures["unlike pymatgen"] = "none"
    elif not is_same_structure(structure, reference):
        failures["unlike pymatgen"] = f"{reference.formula}, {len(reference)} sites"
    try:
        to_validated_geometry(structure)
    except ValueError as error:
        failures["fails the input check"] = str(error)
    return failures


def compare_cif_set(paths: list[Path], notes: list[str]) -> list[object]:
    structures, unreadable, references, seconds = {}, {}, {}, np.zeros(2)
    for batch in map(list, batched(paths, 100, strict=False)):  # interleaved, for an equal load
        own_seconds, (batch_structures, causes) = time_call(read_cifs, batch)
        reference_seconds, batch_references = time_call(read_cifs_with_pymatgen, batch)
        structures |= batch_structures
        unreadable |= causes
        references |= batch_references
        seconds += own_seconds, reference_seconds
    notes += [f"rejected {Path(path).name}: {cause}" for path, cause in unreadable.items()]
    counts = dict.fromkeys(CHECKS, 0)
    for path, structure in structures.items():
        for check, detail in find_failed_checks(path, structure, references.get(path)).items():
            counts[check] += 1
            description = f"{structure.formula}, {len(structure)} sites"
            notes.append(f"{Path(path).name} ({description}) {check}: {detail}")
    times = [f"{1000 * total / len(paths):.2f}" for total in seconds]
    speedup = f"{seconds[1] / seconds[0]:.1f}×"
    return [len(paths), len(unreadable), *counts.values(), *times, speedup]


def benchmark_real_files(data: Path, scratch: Path) -> None:
    cif_sets = {name: extract_cifs(data, name, scratch) for name in CIF_SETS}
    for read in read_cifs, read_cifs_with_pymatgen:  # load the code
        read(cif_sets[CIF_SETS[0]][:3])
    notes: list[str] = []
    print_table(
        ["set", "files", "rejected", *CHECKS, "ms a file", "pymatgen's", "speed-up"],
        ([name, *compare_cif_set(paths, notes)] for name, paths in cif_sets.items()),
    )
    print("", *notes, sep="\n")


def benchmark_large_cells(data: Path, scratch: Path) -> None:
    def iter_rows() -> Iterator[list[object]]:
        for repeats in 18, 180, 1802, 7208:
            atoms = bulk("NaCl", "rocksalt", 5.64, cubic=True).repeat((repeats, 1, 1))
            atoms.set_cell([len(atoms) ** (1 / 3) * 2.8] * 3)
            atoms.set_scaled_positions(np.random.default_rng(0).random((len(atoms), 3)))
            atoms.write(path := scratch / "large.cif")
            seconds = min(time_call(read_structures, path)[0] for _ in range(3))
            yield [len(atoms), f"{seconds:.3f}", f"{1e6 * seconds / len(atoms):.0f}"]

    print_table(["atoms in P1", "seconds", "µs an atom"], iter_rows())


def serialize_sample(data: Path) -> dict[str, list[str]]:
    """Return Materials Project structures as CIF, JSON and extended XYZ text."""
    path = data / "matbench_log_kvrh_gvrh.extxyz.gz"
    texts: dict[str, list[str]] = {"cif": [], "json": [], "xyz": []}
    for atoms in next(iter_structure_tables(path, chunk_size=SMALL_COUNT))["structure"]:
        structure = Structure(atoms.cell.array, atoms.numbers, atoms.get_scaled_positions())
        atoms.write(stream := io.StringIO(), format="extxyz")
        texts["cif"].append(structure.to(fmt="cif"))
        texts["json"].append(structure.to_json())
        texts["xyz"].append(stream.getvalue())
    return texts


def write_data_set(path: Path, texts: list[str], count: int) -> Path:
    """Write `count` structures, repeating `texts`."""
    rows = enumerate(islice(cycle(texts), count))
    match path.suffix:
        case ".zip":
            with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
                for index, text in rows:
                    archive.writestr(f"{index}.cif", text)
        case ".tgz":
            with tarfile.open(path, "w:gz", compresslevel=1) as tar_file:
                for index, text in rows:
                    entry = tarfile.TarInfo(f"{index}.cif")
                    entry.size = len(text)
                    tar_file.addfile(entry, io.BytesIO(text.encode()))
        case ".csv":
            with path.open("w", newline="") as file:
                csv.writer(file).writerows([("id", "cif"), *rows])
        case ".parquet":
            table = pd.DataFrame(rows, columns=["id", "cif"])
            table.to_parquet(path, use_dictionary=False)
        case ".jsonl":
            with path.open("w") as file:
                file.writelines(f'{{"id": {index}, "structure": {text}}}\n' for index, text in rows)
        case _:
            path.write_text("".join(text for _, text in rows))
    return path


def list_peers(suffix: str) -> dict[str, Callable[[str], Any]]:
    """Return the parsers of one structure's text. Their time excludes opening the container."""
    if suffix == ".jsonl":
        return {"pymatgen": lambda text: Structure.from_dict(json.loads(text))}
    if suffix == ".extxyz":
        return {"ASE": lambda text: ase.io.read(io.StringIO(text), format="extxyz")}
    return {
        "pymatgen": lambda text: Structure.from_str(text, "cif"),
        "ASE": lambda text: ase.io.read(io.StringIO(text), format="cif"),
        "gemmi": lambda text: gemmi.make_small_structure_from_block(
            cif.read_string(text)[0]
        ).get_all_unit_cell_sites(),
    }


def benchmark_data_sets(data: Path, scratch: Path) -> None:
    sample = serialize_sample(data)

    def measure_format(suffix: str) -> list[object]:
        texts = sample[{".jsonl": "json", ".extxyz": "xyz"}.get(suffix, "cif")]
        warm_up_path = write_data_set(scratch / f"warm-up{suffix}", texts, 3)
        row: list[object] = [suffix]
        for count in SMALL_COUNT, LARGE_COUNT:
            path = write_data_set(scratch / f"data-set{suffix}", texts, count)
            row_count, seconds, megabytes = stream_in_subprocess(path, warm_up_path)
            assert row_count == count
            row += f"{1000 * seconds / count:.2f}", f"{megabytes:.0f}"
        peer_times = []
        for name, parse in list_peers(suffix).items():
            parse(texts[0])
            seconds = sum(time_call(parse, text)[0] for text in texts[:500])
            peer_times.append(f"{name} {1000 * seconds / 500:.2f}")
        return [*row, ", ".join(peer_times)]

    header = ["container"]
    for count in SMALL_COUNT, LARGE_COUNT:
        header += f"ms each, of {count:,}", "MB added"
    suffixes = ".zip", ".tgz", ".csv", ".parquet", ".jsonl", ".extxyz"
    print_table([*header, "peers, ms each"], map(measure_format, suffixes))


def benchmark_rejections(data: Path, scratch: Path) -> None:
    files = {
        "false-count.vasp": b"x\n1\n3 0 0\n0 3 0\n0 0 3\nCu\n100000000\nDirect\n0 0 0\n",
        "blank.xyz.gz": gzip.compress(b"\n" * 200_000_000),
    }
    rows = []
    for name, content in files.items():
        (scratch / name).write_bytes(content)
        row_count, seconds, megabytes = stream_in_subprocess(scratch / name)
        assert not row_count
        rows.append([name, len(content), f"{seconds:.2f}", f"{megabytes:.0f}"])
    print_table(["file", "bytes", "seconds", "MB added"], rows)


if __name__ == "__main__":
    parts = {
        "real": benchmark_real_files,
        "large": benchmark_large_cells,
        "data-sets": benchmark_data_sets,
        "rejections": benchmark_rejections,
    }
    arguments = build_argument_parser(__doc__, parts).parse_args()
    warnings.simplefilter("ignore")
    with TemporaryDirectory() as directory:
        for part in arguments.parts:
            parts[part](arguments.data, Path(directory))
