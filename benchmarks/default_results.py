"""Cases that a coarse mesh or a symmetric start gets wrong, under each definition version.

Run ``python -m benchmarks.default_results DATA_DIRECTORY``. Predicted gaps are from the ensemble,
fitted to each definition's columns of the same training rows of ``mp_gap_eform``.
"""

from functools import cache

import numpy as np
from ase.build import bulk, graphene, molecule
from ase.data import atomic_numbers
from sklearn.base import clone

from benchmarks._common import build_argument_parser, load_dataset, print_table
from benchmarks.real_materials import ENSEMBLE, compute_descriptors
from rosa_sklearn import ROSAFeaturizer
from rosa_sklearn.electronic import SETTINGS
from tests.featurizers.test_rosa_defaults import build_barium_strontium_titanate

TRAINING_ROWS, MAX_TRAINING_ATOMS = 3600, 36
HELD_OUT_START = 9000  # the settings were chosen on earlier rows
INTERMETALLIC_COUNT, MAX_INTERMETALLIC_ATOMS = 1000, 8
FALSE_GAP = 0.2  # eV
NON_METALS = "H He B C N O F Ne Si P S Cl Ar As Se Br Kr Te I Xe"
ROUNDED_ID = "mp-989459"


def compute_rosa_table(structures, definition):
    rosa = ROSAFeaturizer(definition=definition).set_output(transform="pandas")
    return rosa.transform(list(structures))


@cache
def fit_gap_model(data_directory, definition):
    table = load_dataset(data_directory, "mp_gap_eform").query("split == 'train'")
    table = table[table["structure"].map(len) <= MAX_TRAINING_ATOMS][:TRAINING_ROWS]
    return clone(ENSEMBLE).fit(
        compute_descriptors(table["structure"], definition), table["band_gap_eV"]
    )


def predict_gaps(data_directory, structures, definition):
    return fit_gap_model(data_directory, definition).predict(
        compute_descriptors(structures, definition)
    )


def measure_named_materials(_):
    salts = {"UN": 4.89, "CoO": 4.26, "FeO": 4.33, "EuO": 5.14, "SrO": 5.16}
    structures = [bulk(name) for name in ("Be", "Bi", "Ca", "Yb", "Sr", "Ba", "Ni", "Gd", "Ar")]
    structures += [bulk(name, "rocksalt", a=a) for name, a in salts.items()]
    structures += [bulk("CeO2", "fluorite", a=5.41), graphene(vacuum=8), molecule("O2")]
    tables = [compute_rosa_table(structures, definition) for definition in SETTINGS]
    for i, atoms in enumerate(structures):
        for column in "M.gap", "M.largest_moment":
            if any(table[column][i] > 0.005 for table in tables):
                yield f"{atoms.symbols}, {column}", *(f"{t[column][i]:.2f}" for t in tables)


def measure_false_gaps(data_directory):
    """Count the small intermetallics that have no gap in DFT, and one in ROSA."""
    table = load_dataset(data_directory, "mp_gap_eform")[HELD_OUT_START:].query("band_gap_eV == 0")
    non_metals = {atomic_numbers[symbol] for symbol in NON_METALS.split()}
    structures = [
        atoms
        for atoms in table["structure"]
        if len(atoms) <= MAX_INTERMETALLIC_ATOMS and non_metals.isdisjoint(atoms.numbers)
    ][:INTERMETALLIC_COUNT]
    tables = [compute_rosa_table(structures, definition) for definition in SETTINGS]
    for column in "gap.indirect", "M.gap":
        name = f"{len(structures)} metals: {column} over {FALSE_GAP} eV"
        yield name, *(f"{(table[column] > FALSE_GAP).mean():.1%}" for table in tables)


def measure_predicted_steps(data_directory):
    series = [build_barium_strontium_titanate(eighths) for eighths in range(9)]
    steps = (abs(np.diff(predict_gaps(data_directory, series, d))).max() for d in SETTINGS)
    yield "largest step along (Ba,Sr)TiO₃, eV", *(f"{step:.3f}" for step in steps)

    table = load_dataset(data_directory, "mp_gap_eform")
    primitive = table["structure"][table["source_id"] == ROUNDED_ID].item()
    supercell = primitive.repeat((3, 1, 2))
    supercell.set_scaled_positions(supercell.get_scaled_positions().round(4))
    changes = (np.ptp(predict_gaps(data_directory, [primitive, supercell], d)) for d in SETTINGS)
    yield f"change by a rounded supercell of {ROUNDED_ID}, eV", *(f"{x:.3f}" for x in changes)


PARTS = {
    "named": measure_named_materials,
    "false_gaps": measure_false_gaps,
    "predicted_steps": measure_predicted_steps,
}

if __name__ == "__main__":
    arguments = build_argument_parser(__doc__, PARTS).parse_args()
    for part in arguments.parts:
        print_table([part, *(f"definition {d}" for d in SETTINGS)], PARTS[part](arguments.data))
