"""Pack the relaxation network's training data into one small file for `tools.train_relaxer`.

Run ``python -m tools.prepare_relaxer_data DATA_DIRECTORY relaxer_data.npz``.

The data are relaxed Materials Project crystals (CC BY 4.0) and NREL's pairs of unrelaxed and
relaxed crystals (MIT). Fold 0 of `matbench_mp_gap` and all of WBM are left out, for testing.
"""

import argparse
import gzip
import io
import warnings
import zlib
from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms
from ase.data import covalent_radii
from ase.geometry import minkowski_reduce
from pymatgen.core import Element

ELEMENT_COUNT = 95  # atomic numbers up to that of plutonium
MAX_ATOMS = 80
MAX_VOLUME_PER_ATOM = 130.0  # Å³; above that of caesium, a cell is mostly vacuum
VALIDATION_MODULUS = 25  # one chemical system in so many is held out


def read_crystals(path: Path) -> list[Atoms]:
    return list(
        ase.io.iread(io.StringIO(gzip.decompress(path.read_bytes()).decode()), ":", "extxyz")
    )


def pack_pair(initial: Atoms, relaxed: Atoms, is_pair: bool) -> dict[str, np.ndarray]:
    """Return the arrays of one example. Both cells get the basis that reduces the relaxed one."""
    transform = minkowski_reduce(relaxed.cell.array)[1]
    example = {
        "numbers": relaxed.numbers.astype(np.uint8),
        "atom_counts": np.array([len(relaxed)], np.uint8),
        "is_pair": np.array([is_pair]),
        "is_validation": np.array([is_validation_system(relaxed)]),
    }
    # The initial geometry is stored only for real pairs.
    geometries = {"relaxed": relaxed, "initial": initial} if is_pair else {"relaxed": relaxed}
    for name, atoms in geometries.items():
        cell = transform @ atoms.cell.array
        fractions = atoms.positions @ np.linalg.inv(cell)
        example[f"{name}_cells"] = cell[None].astype(np.float32)
        example[f"{name}_fractions"] = (np.rint(fractions * 2**16) % 2**16).astype(np.uint16)
    return example


def is_validation_system(atoms: Atoms) -> bool:
    return zlib.crc32(bytes(sorted(set(atoms.numbers.tolist())))) % VALIDATION_MODULUS == 0


def is_usable(atoms: Atoms) -> bool:
    return len(atoms) <= MAX_ATOMS and atoms.get_volume() / len(atoms) <= MAX_VOLUME_PER_ATOM


def build_element_tables() -> dict[str, np.ndarray]:
    """Return each element's radius, its Mendeleev number, and a one-hot group, row and block."""
    features, mendeleev_numbers = np.zeros((ELEMENT_COUNT, 18 + 7 + 4 + 3)), np.zeros(ELEMENT_COUNT)
    for number in range(1, ELEMENT_COUNT):
        element = Element.from_Z(number)
        with warnings.catch_warnings(action="ignore"):  # noble gases have no electronegativity
            electronegativity = np.nan_to_num(element.X, nan=3)
        columns = [element.group - 1, 17 + element.row, 25 + "spdf".index(element.block)]
        features[number, columns] = 1
        features[number, -3:] = electronegativity - 2, 2 * covalent_radii[number] - 3, number / 30
        mendeleev_numbers[number] = element.mendeleev_no
    return {
        "element_features": features,
        "mendeleev_numbers": mendeleev_numbers,
        "radii": covalent_radii[:ELEMENT_COUNT],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    directory = arguments.data_directory

    initial, relaxed = (
        read_crystals(directory / f"nrel_{name}.extxyz.gz") for name in ("unrelaxed", "relaxed")
    )
    examples = [
        pack_pair(before, after, is_pair=True)
        for before, after in zip(initial, relaxed, strict=True)
        if is_usable(after) and np.array_equal(before.numbers, after.numbers)
    ]
    for fold in range(1, 5):
        crystals = read_crystals(directory / f"matbench_mp_gap_fold{fold}.extxyz.gz")
        examples += [
            pack_pair(atoms, atoms, is_pair=False) for atoms in filter(is_usable, crystals)
        ]
    arrays = {
        name: np.concatenate([example[name] for example in examples if name in example])
        for name in examples[0]
    }
    np.savez_compressed(arguments.output, **arrays, **build_element_tables())
    print(f"Wrote {len(examples):,} crystals, of which {arrays['is_pair'].sum():,} are real pairs.")


if __name__ == "__main__":
    main()
