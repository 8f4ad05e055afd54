"""What the one-shot step adds for charged, disordered and magnetic matter, f elements and optics.

Run ``python -m benchmarks.real_materials DATA_DIRECTORY``. Descriptors and errors are cached as
they finish. Every comparison fits the same learner to two sets of columns, on the data set's split.
"""

import tarfile
import warnings

import numpy as np
import pandas as pd
from ase.build import bulk
from ase.data import atomic_numbers
from ase.dft.bandgap import bandgap
from joblib import Memory
from sklearn.base import clone
from xgboost import XGBRegressor

from benchmarks._common import (
    OUTPUT_DIRECTORY,
    build_argument_parser,
    load_dataset,
    measure_cpu_seconds,
    print_table,
)
from rosa_sklearn import (
    CooperativeEnsembleRegressor,
    ROSAFeaturizer,
    clear_cache,
    electronic_structure,
    make_featurizer,
    read_structures,
)
from rosa_sklearn.electronic import LATEST_DEFINITION, choose_mesh_size, get_hubbard_values
from rosa_sklearn.io import extract_geometry, to_validated_geometry

CACHE_DIRECTORY = OUTPUT_DIRECTORY / "real_materials"
cache_on_disk = Memory(CACHE_DIRECTORY, verbose=0).cache
MAX_SMALL_ATOMS = 24  # atoms
# The step without anything that it does for magnets, f elements and the alkaline earths.
PLAIN = {
    "spin": False,
    "basis": "minimal",
    "positive_shares": False,
    "substitution": "twin",
    "symmetry": False,
}
TREES = XGBRegressor(
    n_estimators=500, learning_rate=0.04, colsample_bytree=0.2, subsample=0.8, max_bin=64
)
ENSEMBLE = CooperativeEnsembleRegressor(random_state=0)


def compute_descriptors(structures, definition=LATEST_DEFINITION, **rosa_parameters):
    featurizer = make_featurizer(memory=OUTPUT_DIRECTORY / "features", on_error="nan")
    featurizer.set_params(rosa__definition=definition, bacd__definition=definition)
    featurizer.set_params(**{f"rosa__{name}": value for name, value in rosa_parameters.items()})
    return featurizer.set_output(transform="pandas").transform(list(structures))


def drop_rosa_columns(table):
    return table.filter(regex="^(?!rosa__)")


@cache_on_disk
def fit_and_compute_errors(learner, X, y, is_train, **fit_options):
    model = clone(learner).fit(X[is_train], y[is_train], **fit_options)
    return abs(model.predict(X[~is_train]) - y[~is_train])


def compute_errors(table, y, is_train, learner=TREES, **fit_options):
    """Return the absolute error of each test row."""
    return fit_and_compute_errors(learner, *map(np.array, (table, y, is_train)), **fit_options)


def format_comparison(name, before, after):
    """Return both mean errors, their relative change, and its 90% bootstrap interval."""
    resamples = np.random.default_rng(0).integers(len(before), size=(2000, len(before)))
    low, high = np.percentile(
        after[resamples].mean(axis=1) / before[resamples].mean(axis=1) - 1, [5, 95]
    )
    change = f"{after.mean() / before.mean() - 1:+.1%} ({low:+.0%} to {high:+.0%})"
    return name, len(before), f"{before.mean():.3f}", f"{after.mean():.3f}", change


def compare_on_ions(data_directory):
    ions = load_dataset(data_directory, "ions")
    table = compute_descriptors(ions["structure"])
    table["charge"] = [extract_geometry(atoms).charge for atoms in ions["structure"]]
    for label in "homo_eV", "lumo_eV", "gap_eV":
        errors = (
            compute_errors(X, ions[label], ions["split"] == "train")
            for X in (drop_rosa_columns(table), table)
        )
        yield format_comparison(f"ions, {label}", *errors)


@cache_on_disk
def read_cifs(archive):
    """Return each readable file's first structure, indexed by file name."""
    directory, structures = CACHE_DIRECTORY / archive.name.partition(".")[0], {}
    with tarfile.open(archive) as files:
        files.extractall(directory, filter="data")
    for path in sorted(directory.rglob("*.cif")):
        try:
            structures[path.name] = extract_geometry(read_structures(path)["structure"].iloc[0])
        except ValueError as error:
            warnings.warn(str(error), stacklevel=1)
    return pd.Series(structures)


def featurize_cifs(archive):
    structures = read_cifs(archive)
    table = compute_descriptors(structures).set_axis(structures.index)
    classical, whole = (X.notna().all(axis=1) for X in (drop_rosa_columns(table), table))
    print(f"{archive.name}: {len(table)} read; {classical.sum()} get BACD and G, {whole.sum()} all")
    return table[classical]


def compare_on_disorder(data_directory):
    featurize_cifs(data_directory / "cod_cifs.tar.gz")
    for name, label in ("obelix", "log10_sigma_S_cm"), ("superconductors", "tc_K"):
        table = featurize_cifs(data_directory / f"{name}_cifs.tar.gz")
        labels = pd.read_csv(data_directory / f"{name}.csv", index_col="cif").loc[table.index]
        y, is_train, both = (
            labels[label],
            labels["split"] == "train",
            (drop_rosa_columns(table), table),
        )
        yield format_comparison(f"{name}, trees", *(compute_errors(X, y, is_train) for X in both))
        # Where the split holds out chemical systems, so do the ensemble's own folds.
        groups = labels.loc[is_train, "chemsys"].to_numpy(str) if "chemsys" in labels else None
        errors = (compute_errors(X, y, is_train, ENSEMBLE, groups=groups) for X in both)
        yield format_comparison(f"{name}, ensemble", *errors)


def compare_optics(data_directory):
    """The ensemble on all three families, without and with ROSA's optical response."""

    def iter_errors(table, y):
        for settings in {}, {"optics": True}:
            X = compute_descriptors(table["structure"], **settings)
            yield compute_errors(X, y, table["split"] == "train", ENSEMBLE)

    molecules = load_dataset(data_directory, "qm9")[:5000]
    sizes = molecules["structure"].map(len)
    per_atom = iter_errors(molecules, molecules["alpha_bohr3"] / sizes)
    tested = sizes[molecules["split"] != "train"].to_numpy()
    yield format_comparison(
        "polarisability, Bohr³", *(row_errors * tested for row_errors in per_atom)
    )
    crystals = load_dataset(data_directory, "petretto_phonons").query("eps_electronic < 1000")
    yield format_comparison(
        "ln of the permittivity", *iter_errors(crystals, np.log(crystals["eps_electronic"]))
    )


def time_optics(data_directory):
    for name, count in ("qm9", 200), ("mp_gap_eform", 100):
        structures, times = load_dataset(data_directory, name)["structure"][:count], []
        for setting in False, True:
            featurizer = make_featurizer().set_params(rosa__optics=setting)
            featurizer.transform([bulk("Fe"), bulk("Si")])  # loads the kernels
            clear_cache()
            times.append(
                f"{measure_cpu_seconds(featurizer.transform, structures) / count * 1e3:.1f}"
            )
        yield name, *times


def contains_any(table, *symbols):
    numbers = [atomic_numbers[symbol] for symbol in symbols]
    return table["structure"].map(lambda atoms: np.isin(numbers, atoms.numbers).any())


def compute_gap_errors(table):
    """Return the test errors with the plain step, and with the default one."""
    gaps, is_train = table["band_gap_eV"], table["split"] == "train"
    return [
        compute_errors(compute_descriptors(table["structure"], **step), gaps, is_train)
        for step in (PLAIN, {})
    ]


def compare_on_magnets(data_directory):
    table = load_dataset(data_directory, "mp_gap_eform")
    table = table[table["structure"].map(lambda atoms: get_hubbard_values(atoms.numbers).any())]
    yield format_comparison(
        f"gap of {len(table)} oxides and fluorides with a U", *compute_gap_errors(table)
    )


def compare_on_f_elements(data_directory):
    """Every oxide of these elements, with 600 of their other compounds and 2,000 small cells."""
    table = load_dataset(data_directory, "mp_gap_eform")
    groups = {s: [s] for s in ("Ce", "Pr", "Eu", "Tb", "Yb")} | {
        "actinide": ["Pa", "U", "Np", "Pu"]
    }
    has_f = contains_any(table, *np.concatenate(list(groups.values())))
    is_oxide = contains_any(table, "O")
    small = table["structure"].map(len) <= MAX_SMALL_ATOMS
    others = table[small & has_f & ~is_oxide][:600], table[small & ~has_f][:2000]
    table = pd.concat([table[has_f & is_oxide], *others])
    errors = compute_gap_errors(table)
    tested = table[table["split"] != "train"]
    for name, symbols in groups.items():
        chosen = (contains_any(tested, *symbols) & contains_any(tested, "O")).to_numpy()
        yield format_comparison(
            f"gap of {name} oxides", *(row_errors[chosen] for row_errors in errors)
        )


def compare_moments(data_directory):
    """The baseline is a moment of 0. Each structure's 3d atoms count as one row."""
    errors = []
    for atoms in load_dataset(data_directory, "expt_formation_enthalpy")["structure"]:
        is_3d = (atoms.numbers >= atomic_numbers["Ti"]) & (atoms.numbers <= atomic_numbers["Cu"])
        sizes = abs(atoms.arrays.get("site_magmom_muB", np.full(len(atoms), np.nan))[is_3d])
        if is_3d.any() and np.isfinite(sizes).all():
            predicted = abs(electronic_structure(atoms).moments[is_3d])
            errors.append((sizes.mean(), abs(predicted - sizes).mean()))
    yield format_comparison("3d site moments, μB", *np.transpose(errors))


@cache_on_disk
def run_self_consistent_gpaw(atoms, kpts):
    """Return GPAW's gap and net moment, ferromagnetic and with the same U."""
    from gpaw import GPAW

    atoms = atoms.copy()
    values = zip(atoms.symbols, get_hubbard_values(atoms.numbers), strict=True)
    atoms.set_initial_magnetic_moments(3.0 * (atoms.numbers > 8))
    atoms.calc = GPAW(
        mode="lcao",
        basis="dzp",
        xc="PBE",
        setups={symbol: f":d,{u}" for symbol, u in values if u},
        kpts={"size": kpts, "gamma": True},
        txt=None,
    )
    atoms.get_potential_energy()
    return bandgap(atoms.calc)[0], atoms.get_magnetic_moment() / len(atoms)


def compare_with_gpaw():
    oxides = {"MnO": 4.45, "CoO": 4.26, "NiO": 4.17}
    crystals = [bulk(name, "rocksalt", a=a) for name, a in oxides.items()]
    rosa = ROSAFeaturizer().set_output(transform="pandas")
    for atoms in [*crystals, bulk("Fe"), bulk("Co"), bulk("Ni")]:
        row = rosa.transform([atoms]).iloc[0]
        mesh_size = choose_mesh_size(to_validated_geometry(atoms), rosa.kpoint_length)
        gap, moment = run_self_consistent_gpaw(atoms, mesh_size)
        yield atoms.symbols, *(f"{x:.2f}" for x in (row["M.gap"], gap, row["M.moment"], moment))


COMPARISONS = {
    "charge": compare_on_ions,
    "disorder": compare_on_disorder,
    "spin": compare_on_magnets,
    "moments": compare_moments,
    "f_elements": compare_on_f_elements,
    "optics": compare_optics,
}

if __name__ == "__main__":
    arguments = build_argument_parser(__doc__, [*COMPARISONS, "optics_times", "gpaw"]).parse_args()
    for part in arguments.parts:
        if part == "gpaw":
            header = ["crystal", "gap, eV", "GPAW", "moment, μB/atom", "GPAW"]
            print_table(header, compare_with_gpaw())
        elif part == "optics_times":
            print_table(["set", "ms a row", "with optics"], time_optics(arguments.data))
        else:
            header = [part, "test rows", "MAE without", "with", "change"]
            print_table(header, COMPARISONS[part](arguments.data))
