"""Run every structure through the default featurizers, and group the outlying rows by cause.

Run ``python -m benchmarks.outliers DATA_DIRECTORY``. Descriptors are cached as they finish. A value
is an outlier when it lies beyond its column's central 99.8% by more than that range's width. Each
such row is listed, by its furthest column, in ``benchmarks/output/outliers.csv``.
"""

import re

import numpy as np
import pandas as pd
from ase.data import covalent_radii
from ase.neighborlist import neighbor_list

from benchmarks._common import OUTPUT_DIRECTORY, build_argument_parser, load_dataset, print_table
from rosa_sklearn import ROSAFeaturizer, make_featurizer

DATA_SETS = [
    *("c2db", "carbon_amorphous", "matbench_phonons", "mp_elastic", "mp_gap_eform"),
    *("petretto_phonons", "qm9", "qmof", "tio2_nanoparticles"),
]
MIN_DISTANCE_RATIO = 0.75  # of the two covalent radii; N₂'s triple bond is at 0.77
CAUSES = {
    "rare element or dense packing": r"A\.|G\d\.",
    "long cell, thick slab or open framework": r"SG\.|Geo\.(thickness|volume)",
    "bond model outside its range": r"Geo\.",
    "a few carriers beyond a gap": r"(M\.)?[VC]BM.depth_0",
    "semicore or the top of the basis": r"[VC]BM\.depth",
    "band far from the Fermi level": r"[VC]BM\.._(centre|width)",
    "no self-consistency": r"Q\.(?!f_)|gap\.charge_shift",
    "wide half-filled band": r"(gap|M)\.overlap",
    "narrow d band": r"(M\.)?DOS",
    "f element in another valence": r"Q\.f_",
    "strong magnet": r"M\.",
}


def featurize_data_sets(data_directory):
    featurizer = make_featurizer(memory=OUTPUT_DIRECTORY / "features").set_output(
        transform="pandas"
    )
    structures = pd.concat(
        {name: load_dataset(data_directory, name)["structure"] for name in DATA_SETS}
    )
    return structures, featurizer.transform(structures)


def has_short_contact(atoms):
    return len(neighbor_list("d", atoms, MIN_DISTANCE_RATIO * covalent_radii[atoms.numbers])) > 0


def iter_outliers(structures, table):
    low, high = table.quantile(0.001), table.quantile(0.999)
    excess = np.maximum(low - table, table - high) / (high - low)
    for row in np.flatnonzero(excess.max(axis=1) > 1):
        atoms, column = structures.iloc[row], excess.iloc[row].idxmax()
        name = column.partition("__")[2]
        causes = (cause for cause, pattern in CAUSES.items() if re.match(pattern, name))
        yield {
            "row": row,
            "set": structures.index[row][0],
            "formula": atoms.get_chemical_formula("metal"),
            "atoms": len(atoms),
            "cause": "squeezed atoms" if has_short_contact(atoms) else next(causes, "unexplained"),
            "column": name,
            "value": table[column].iloc[row],
            "usual": f"{low[column]:.3g} to {high[column]:.3g}",
            "excess": excess[column].iloc[row],
        }


def iter_summary_rows(structures, outliers):
    """Yield the most extreme small structure of each cause; for a ROSA column, GPAW's value too."""
    reference = ROSAFeaturizer(engine="gpaw", gpaw_options={"h": 0.15})
    reference.set_output(transform="pandas")
    for cause, rows in outliers.groupby("cause"):
        small = rows[rows["atoms"] <= max(12, rows["atoms"].min())]
        worst, gpaw = small.loc[small["excess"].idxmax()], ""
        if worst["column"] in reference.get_feature_names_out():
            atoms = structures.iloc[worst["row"]]
            gpaw = f"{reference.transform([atoms])[worst['column']].item():.3g}"
        example = f"{worst['formula']}, `{worst['column']}`"
        yield cause, len(rows), example, worst["usual"], f"{worst['value']:.3g}", gpaw


if __name__ == "__main__":
    structures, table = featurize_data_sets(build_argument_parser(__doc__).parse_args().data)
    outliers = pd.DataFrame(iter_outliers(structures, table))
    outliers.to_csv(OUTPUT_DIRECTORY / "outliers.csv", index=False)
    print(f"{len(table):,} rows; {np.isfinite(table).all(axis=1).sum():,} finite.")
    header = ["cause", "rows", "example", "usual range", "value", "with GPAW"]
    print_table(header, iter_summary_rows(structures, outliers))
