"""How far the default descriptors change when real structures are rewritten or rattled.

Run ``python -m benchmarks.invariance DATA_DIRECTORY``.
"""

import numpy as np

from benchmarks._common import OUTPUT_DIRECTORY, build_argument_parser, load_dataset, print_table
from rosa_sklearn import make_featurizer
from rosa_sklearn.electronic import can_polarise, get_hubbard_values
from rosa_sklearn.io import to_validated_geometry
from tests.structures.representations import randomize_representation

SAMPLE_SIZES = {"mp_gap_eform": 200, "c2db": 200, "qm9": 200, "qmof": 20}
ROUNDING_TOLERANCE = 1e-4  # of single precision; some columns are 0 for nearly all molecules
RATTLE_AMPLITUDE = 1e-3  # Å
MAGNET_COUNT = 300  # with a U, and without
HELD_OUT_START, MAX_MAGNET_ATOMS = 9000, 40  # the spin steps were tuned on earlier rows
MIN_JUMP = 0.1  # eV or μB
# These are 0 in most rows, and so is their IQR. Their scale is one μB, electron or unit weight.
MOSTLY_ZERO = r"rosa__M\.(.*moment|fractional|d_electrons|.*_d_share|.*_spin)$"


def rattle_atoms(atoms, seed):
    atoms = atoms.copy()
    atoms.rattle(RATTLE_AMPLITUDE, seed)
    return atoms


def compute_descriptors(structures, change=lambda atoms, seed: atoms):
    featurizer = make_featurizer(memory=OUTPUT_DIRECTORY / "features").set_output(
        transform="pandas"
    )
    return featurizer.transform([change(atoms, seed) for seed, atoms in enumerate(structures)])


def measure_changes(data_directory, name, count):
    structures = load_dataset(data_directory, name)["structure"].sample(count, random_state=0)
    table = compute_descriptors(structures)
    is_rosa, is_symmetry = (table.columns.str.startswith(s) for s in ("rosa", "bacd__SG"))
    scale = np.subtract(*np.percentile(table, [75, 25], axis=0))
    scale[table.columns.isin(table.filter(regex=MOSTLY_ZERO))] = 1
    rewriting_changes, rattle_changes = (
        abs(compute_descriptors(structures, change) - table).to_numpy()
        for change in (randomize_representation, rattle_atoms)
    )
    return (
        name,
        count,
        f"{rewriting_changes[:, ~is_rosa].max():.0e}",
        (rewriting_changes > 0.02 * scale + ROUNDING_TOLERANCE)[:, is_rosa].any(axis=1).sum(),
        f"{(rattle_changes > 0.1 * scale + ROUNDING_TOLERANCE)[:, ~is_symmetry].mean():.1%}",
    )


def count_magnet_jumps(data_directory):
    """Count the magnets that a rattle changes by more than `MIN_JUMP`, with the largest change."""
    structures = load_dataset(data_directory, "mp_gap_eform")["structure"][HELD_OUT_START:]
    structures = structures[structures.map(len) <= MAX_MAGNET_ATOMS][: 12 * MAGNET_COUNT]
    structures = structures[
        structures.map(lambda atoms: can_polarise(to_validated_geometry(atoms)))
    ]
    has_u = structures.map(lambda atoms: get_hubbard_values(atoms.numbers).any())
    for name, mask in ("with a U", has_u), ("without", ~has_u):
        sample = structures[mask][:MAGNET_COUNT]
        changes = abs(compute_descriptors(sample, rattle_atoms) - compute_descriptors(sample))
        changes = changes[["rosa__M.gap", "rosa__M.largest_moment", "rosa__gap.indirect"]]
        changes["any"] = changes.max(axis=1)
        yield (
            name,
            len(sample),
            *(f"{(m > MIN_JUMP).sum()} ({m.max():.2f})" for m in changes.to_numpy().T),
        )


if __name__ == "__main__":
    data_directory = build_argument_parser(__doc__).parse_args().data
    header = [
        *("data", "structures", "largest change in BACD and G"),
        "rows with a ROSA column off by 2% of its scale",
        f"values that a rattle of {RATTLE_AMPLITUDE} Å changes by 10% of their scale",
    ]
    print_table(
        header, (measure_changes(data_directory, *sample) for sample in SAMPLE_SIZES.items())
    )
    header = ["magnets", "structures", "M.gap", "M.largest_moment", "gap.indirect", "any of them"]
    print_table(header, count_magnet_jumps(data_directory))
