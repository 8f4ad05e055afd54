"""Compare the native engine, and GPAW at its default grid, with GPAW at h = 0.12 Å.

Run ``python -m benchmarks.agreement DATA_DIRECTORY``. GPAW's results are cached, so a run resumes.
"""

import numpy as np
import pandas as pd
from ase.collections import dcdft
from joblib import Memory

from benchmarks._common import (
    OUTPUT_DIRECTORY,
    build_argument_parser,
    load_untuned_structures,
    print_table,
)
from rosa_sklearn import ROSAFeaturizer, one_shot
from rosa_sklearn.electronic._domain import choose_mesh_size
from rosa_sklearn.electronic._tables import get_tabulated_elements
from rosa_sklearn.featurizers.rosa._levels import compute_energy_values, compute_per_cell_values
from rosa_sklearn.io._convert import to_validated_geometry
from rosa_sklearn.structures._standard_cell import build_standard_cell

COUNTS = {"mp_gap_eform": 70, "c2db": 14, "qm9": 8}
MAX_ATOMS = {"mp_gap_eform": 12, "c2db": 8, "qm9": 29}  # the fine grid is slow
DEFAULT = {"basis": "extended", "neutral_atoms": True}  # as in ROSAFeaturizer()


def sample_cells(data_directory):
    """Return the first eligible rows of each shuffled set, then one for each missing element."""
    selected, reserve = [], []
    for name, count in COUNTS.items():
        rows = load_untuned_structures(data_directory, name)
        eligible = [
            atoms
            for atoms in rows
            if len(atoms) <= MAX_ATOMS[name] and set(atoms.numbers) <= get_tabulated_elements()
        ]
        selected += eligible[:count]
        reserve += eligible[count:]
    reserve += list(dcdft)  # no data set has Ne, Ar or Rn
    for number in sorted(get_tabulated_elements()):
        if not any(number in atoms.numbers for atoms in selected):
            selected.append(next(atoms for atoms in reserve if number in atoms.numbers))
    return [build_standard_cell(to_validated_geometry(atoms)) for atoms in selected]


def compute_errors(step, reference, atom_count):
    # With symmetry, the step lists fewer k-points than the reference.
    addresses = np.rint(reference.kpoints * reference.mesh.size).astype(int)
    levels = step.eigenvalues[step.mesh.indices[*addresses.T]]
    near = abs(reference.eigenvalues - reference.fermi_level) < 10
    differences = (levels - reference.eigenvalues)[near]
    return {
        "levels, less their common shift": abs(differences - differences.mean()).mean(),
        "that shift": abs(differences.mean()),
        "Fermi level": abs(step.fermi_level - reference.fermi_level),
        "free energy, per atom": abs(step.energies["free"] - reference.energies["free"])
        / atom_count,
    }


def compute_paper_row(step, atom_count):
    return np.concatenate([compute_per_cell_values(step), compute_energy_values(step, atom_count)])


def main():
    cells = sample_cells(build_argument_parser(__doc__).parse_args().data)
    gpaw = Memory(OUTPUT_DIRECTORY / "agreement", verbose=0).cache(one_shot)
    results, native_columns, coarse_columns = [], [], []
    for cell in cells:
        count = len(cell.numbers)
        native = one_shot(cell)
        fine, coarse = (gpaw(cell, engine="gpaw", gpaw_options={"h": h}) for h in (0.12, 0.2))
        native_columns.append(compute_paper_row(native, count) - compute_paper_row(fine, count))
        coarse_columns.append(compute_paper_row(coarse, count) - compute_paper_row(fine, count))
        results.append({"case": "paper", **compute_errors(native, fine, count)})
        results.append({"case": "paper, GPAW at 0.2 Å", **compute_errors(coarse, fine, count)})

        kpts = choose_mesh_size(cell, ROSAFeaturizer().kpoint_length)
        fine = gpaw(cell, kpts, engine="gpaw", gpaw_options={"h": 0.12}, **DEFAULT)
        for case, symmetry in ("default", True), ("default, no symmetry", False):
            native = one_shot(cell, kpts, symmetry=symmetry, **DEFAULT)
            results.append({"case": case, **compute_errors(native, fine, count)})

    dimensions = np.bincount([cell.pbc.sum() for cell in cells])
    elements = len({number for cell in cells for number in cell.numbers})
    print(f"{dimensions[3]} crystals, {dimensions[2]} sheets, {dimensions[0]} molecules;")
    print(f"{elements} elements. Mean (and largest) error in eV:")
    cases = pd.DataFrame(results).groupby("case", sort=False)
    table = cases.agg(lambda values: f"{values.mean():.3f} ({values.max():.3f})").T
    print_table(["", *table.columns], table.itertuples())
    names = ROSAFeaturizer.from_preset("paper").get_feature_names_out()
    columns = (
        [f"{error:.3f}" for error in statistic(np.abs(differences), axis=0)]
        for differences in (native_columns, coarse_columns)
        for statistic in (np.mean, np.median)
    )
    header = ["column", "native, mean", "median", "GPAW at 0.2 Å, mean", "median"]
    print_table(header, zip(names, *columns, strict=True))


if __name__ == "__main__":
    main()
