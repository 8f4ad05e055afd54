"""The sign and the invariance of `bond_table`'s energies, on Materials Project crystals.

python -m benchmarks.bonds DATA [--count 80]
"""

from pathlib import Path

import numpy as np
import pandas as pd
from ase import Atoms

from benchmarks._common import (
    build_argument_parser,
    load_dataset,
    load_untuned_structures,
    print_table,
)
from rosa_sklearn import bond_table

MAX_ATOMS = 20
NEAREST_RATIO = 1.05  # of a nearest neighbour's distance to the atom's shortest one
HARD_CASE = "B2Ce3N4"  # a dense metal with f electrons and semicore states


def measure_crystal(atoms: Atoms, rng: np.random.Generator) -> dict[str, float]:
    bonds, all_pairs = bond_table(atoms), bond_table(atoms, least_order=0)
    shortest = np.full(len(atoms), np.inf)
    for end in "first", "second":
        np.minimum.at(shortest, all_pairs[end], all_pairs["length"])
    limits = NEAREST_RATIO * np.maximum(shortest[all_pairs["first"]], shortest[all_pairs["second"]])
    nearest_energies = all_pairs["energy"][all_pairs["length"] < limits]

    moved = atoms.copy()
    moved.rotate(rng.uniform(0, 360), rng.normal(size=3), rotate_cell=True)
    moved.translate(rng.uniform(0, 3, 3))
    total = all_pairs["energy"].sum()
    return {
        "has_positive_total": max(total, bonds["energy"].sum()) > 0,
        "has_unlisted_atom": len({*bonds["first"], *bonds["second"]}) < len(atoms),
        "nearest_count": len(nearest_energies),
        "positive_nearest_count": (nearest_energies > 0).sum(),
        "relative_change": abs(bond_table(moved, least_order=0)["energy"].sum() / total - 1),
    }


def measure_sample(data_directory: Path, count: int) -> list[list[str]]:
    crystals = load_untuned_structures(data_directory, "mp_gap_eform")
    sample = crystals[crystals.map(len) <= MAX_ATOMS].sample(count, random_state=0)
    rng = np.random.default_rng(0)
    results = pd.DataFrame([measure_crystal(atoms, rng) for atoms in sample])
    totals = results.sum().astype(int)
    all_crystals = load_dataset(data_directory, "mp_gap_eform")["structure"]
    hard_case = next(atoms for atoms in all_crystals if atoms.get_chemical_formula() == HARD_CASE)
    return [
        ["crystals with a positive total", f"{totals['has_positive_total']} of {count}"],
        ["crystals with an atom in no listed bond", f"{totals['has_unlisted_atom']} of {count}"],
        [
            "nearest neighbours with a positive energy",
            f"{totals['positive_nearest_count']} of {totals['nearest_count']}",
        ],
        ["largest change of a total, rotated and moved", f"{results['relative_change'].max():.3%}"],
        [f"the same for {HARD_CASE}", f"{measure_crystal(hard_case, rng)['relative_change']:.3%}"],
    ]


def main() -> None:
    parser = build_argument_parser(__doc__)
    parser.add_argument("--count", type=int, default=80, help="the number of crystals")
    arguments = parser.parse_args()
    print_table(["measure", "value"], measure_sample(arguments.data, arguments.count))


if __name__ == "__main__":
    main()
