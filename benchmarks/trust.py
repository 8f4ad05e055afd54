"""The default model's reliability: duplicates, trajectories, new chemistry and smoothness.

Run ``python -m benchmarks.trust DATA_DIRECTORY [--parts PART ...]``. Models are fitted on `train`
rows and scored on `test` rows; with ``--design`` they are scored on other `train` rows. Each
finished part is cached in benchmarks/output/trust.
"""

import json
import time
import warnings

import numpy as np
import pandas as pd
from ase import units
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.md import Langevin
from ase.spacegroup import crystal

from benchmarks._common import OUTPUT_DIRECTORY, build_argument_parser, load_dataset, print_table
from rosa_sklearn import make_featurizer, make_regressor

CACHE_DIRECTORY, RESULTS_DIRECTORY = OUTPUT_DIRECTORY / "features", OUTPUT_DIRECTORY / "trust"
POOL_SIZE, TRAIN_ROW_COUNT, TEST_ROW_COUNT = 8000, 1000, 400
GAP, ENERGY = "band_gap_eV", "formation_energy_eV_atom"
ANIONS = {
    "O": {"O"},
    "N": {"N"},
    "halogens": {"F", "Cl", "Br", "I"},
    "chalcogens": {"S", "Se", "Te"},
}


def fit_model(structures, y, seed=0, **options):
    return make_regressor(memory=CACHE_DIRECTORY, random_state=seed).fit(
        list(structures), y, **options
    )


def load_splits(options, name="mp_gap_eform"):
    """Return the rows to train on, and the rows to score."""
    table = load_dataset(options.data, name)[:POOL_SIZE]
    train = table[table["split"] == "train"]
    if options.design:
        return train[: len(train) // 2], train[len(train) // 2 :]
    return train, table[table["split"] == "test"]


def score_model(model, structures, y):
    table, y = model.assess(list(structures)), np.asarray(y)
    widths = table["high"] - table["low"]
    return {
        "MAE": abs(table["prediction"] - y).mean(),
        "coverage": ((table["low"] <= y) & (y <= table["high"])).mean(),
        "median width": widths.median(),
        "mean finite width": widths[np.isfinite(widths)].mean(),
        "unlimited": np.isinf(widths).mean(),
        "unfamiliar": 1 - table["familiar"].mean(),
    }


def get_reported_error(model, y):
    return {"reported MAE": np.nanmean(abs(model.held_out_predictions_ - np.asarray(y)))}


def rattle_structure(atoms, amplitude, rng):
    atoms = atoms.copy()
    atoms.rattle(amplitude, rng=rng)
    return atoms


def measure_duplicates(options):
    """Forty crystals, alone and three times each; the mean over four samples."""
    train, test = load_splits(options, "mp_elastic")
    test, results = test[:TEST_ROW_COUNT], {}
    for seed in range(4):
        rows, rng = train.sample(40, random_state=seed), np.random.default_rng(seed)
        cases = {
            "once": (1, 0, 0),
            "three times": (3, 0, 0),
            "three times, rattled": (3, 0.01, 0),
            "three times, strained": (3, 0, 0.01),
        }
        for name, (times, amplitude, strain) in cases.items():
            order = rng.permutation(np.tile(range(40), times)) if times > 1 else range(40)
            structures = [
                rattle_structure(rows["structure"].iloc[row], amplitude, rng) for row in order
            ]
            for atoms in structures if strain else ():
                atoms.set_cell(atoms.cell * (1 + rng.uniform(-strain, strain)), scale_atoms=True)
            model = fit_model(structures, y := rows["K_VRH_GPa"].iloc[order], seed)
            result = score_model(model, test["structure"], test["K_VRH_GPa"]) | get_reported_error(
                model, y
            )
            results.setdefault(name, []).append(result)
    return {name: pd.DataFrame(samples).mean().to_dict() for name, samples in results.items()}


def generate_frames(atoms, temperature, rng, equilibration_steps):
    """Yield twenty frames of EMT dynamics, 10 fs apart, and their energies per atom."""
    atoms.calc = EMT()
    dynamics = Langevin(
        atoms, 5 * units.fs, temperature_K=temperature, friction=0.05, fixcm=False, rng=rng
    )
    dynamics.run(equilibration_steps)
    for _ in range(20):
        dynamics.run(2)
        yield atoms.copy(), atoms.get_potential_energy() / len(atoms)


def measure_trajectories(options):
    """Shuffled frames of six trajectories, scored on twelve new ones; the mean of three samples."""

    def make_copper(a=3.6):
        return bulk("Cu", a=a, cubic=True).repeat((2, 2, 1))

    def generate_alloy_frames(rng):
        atoms = make_copper(rng.uniform(3.7, 4.0))
        atoms.symbols = rng.choice(rng.choice(["Al", "Cu", "Ag", "Au"], 2, replace=False), 16)
        return generate_frames(atoms, 600, rng, 40)

    cases = {
        "different alloys": generate_alloy_frames,
        "one metal, different volumes": lambda r: generate_frames(
            make_copper(r.uniform(3.5, 3.8)), 600, r, 40
        ),
        "one metal, different temperatures": lambda r: generate_frames(
            make_copper(), r.uniform(200, 1200), r, 40
        ),
        "one metal, from one start": lambda r: generate_frames(
            make_copper(), r.uniform(200, 1200), r, 0
        ),
    }
    results = {}
    for name, make_trajectory in cases.items():
        samples = []
        for seed in range(3):
            rng = np.random.default_rng([seed, options.design])
            train, test = (
                [f for _ in range(count) for f in make_trajectory(rng)] for count in (6, 12)
            )
            structures, y = zip(*(train[row] for row in rng.permutation(len(train))), strict=True)
            model = fit_model(structures, y, seed)
            found = {"groups found": model.groups_.max() + 1}
            samples.append(
                score_model(model, *zip(*test, strict=True)) | get_reported_error(model, y) | found
            )
        results[name] = pd.DataFrame(samples).mean().to_dict()
    return results


def measure_new_anions(options):
    """A thousand crystals without a class of anions, scored on crystals that hold one."""
    train, test = load_splits(options)
    results = {}
    for name, symbols in ANIONS.items():
        without_anion, with_anion = (
            table[table["structure"].map(lambda a, s=symbols: s.isdisjoint(a.symbols)) == is_absent]
            for table, is_absent in ((train, True), (test, False))
        )
        without_anion, with_anion = without_anion[:TRAIN_ROW_COUNT], with_anion[:TEST_ROW_COUNT]
        for label in GAP, ENERGY:
            model = fit_model(without_anion["structure"], without_anion[label])
            results[f"{label}, no {name}"] = score_model(
                model, with_anion["structure"], with_anion[label]
            )
    return results


def measure_random_split(options):
    """A thousand crystals, scored on other crystals and on molecules."""
    train, test = load_splits(options)
    train, molecules, results = train[:TRAIN_ROW_COUNT], load_dataset(options.data, "qm9")[:200], {}
    make_featurizer(memory=CACHE_DIRECTORY).transform(train["structure"])  # not to be timed
    for label in GAP, ENERGY:
        start = time.process_time()
        model = fit_model(train["structure"], train[label])
        results[label] = {"seconds to fit": time.process_time() - start}
        results[label] |= score_model(model, test["structure"], test[label])
        if label == GAP:
            results[label]["least low"] = model.assess(test["structure"])["low"].min()
            results["QM9 gaps"] = score_model(model, molecules["structure"], molecules["gap_eV"])
        results[f"{label}, changes"] = measure_smoothness(model, test, results[label]["MAE"])
        if label == GAP:
            gaps = model.predict([make_barium_strontium_titanate(n) for n in range(9)])
            results["gaps of (Ba,Sr)TiO₃ in eighths"] = {"gaps": gaps.round(2).tolist()}
    return results


def measure_smoothness(model, test, error):
    """Return the mean change of forty predictions under small distortions, relative to the MAE."""
    rng = np.random.default_rng(0)
    crystals = [atoms for atoms in test["structure"] if len(atoms) <= 20][:40]
    strained = [atoms.copy() for atoms in crystals]
    for atoms in strained:
        atoms.set_cell(atoms.cell @ np.diag([1, 1, 1.002]), scale_atoms=True)
    displaced = [rattle_structure(atoms.repeat((2, 1, 1)), 0.005, rng) for atoms in crystals]
    before = model.predict(crystals)
    return {
        name: abs(model.predict(after) - before).mean() / error
        for name, after in (("strain of 0.2%", strained), ("rattled supercell", displaced))
    }


def make_barium_strontium_titanate(eighths):
    sites, a = [(0, 0, 0), (0.5, 0.5, 0.5), (0.5, 0.5, 0)], 4.03 - 0.09 * eighths / 8
    atoms = crystal(["Ba", "Ti", "O"], sites, spacegroup=221, cellpar=a).repeat(2)
    atoms.info = {}
    atoms.numbers[np.flatnonzero(atoms.symbols == "Ba")[:eighths]] = 38
    return atoms


def measure_extensivity(options):
    """Whether `fit` treats a target as extensive, in five samples of each size."""
    train, results = load_splits(options)[0], {}
    atoms = train["structure"].map(len)
    targets = {
        "volume of the cell": train["structure"].map(lambda a: a.get_volume()),
        "energy of the cell": train[ENERGY] * atoms,
        "energy per atom": train[ENERGY],
        "gap": train[GAP],
    }
    for name, y in targets.items():
        for count in 20, 60:
            samples = [train.sample(count, random_state=seed).index for seed in range(5)]
            found = [fit_model(train["structure"][rows], y[rows]).extensive_ for rows in samples]
            results.setdefault(name, {})[f"extensive, of {count} rows"] = np.mean(found)
    return results


def measure_outlier(options):
    """Forty moduli, with and without one more row whose label is 10⁶."""
    train, test = load_splits(options, "mp_elastic")
    structures, y = train["structure"][:41], np.append(train["K_VRH_GPa"][:40], 1e6)
    models = {
        "without it": fit_model(structures[:40], y[:40]),
        "with it": fit_model(structures, y),
        "with it, at weight 0": fit_model(structures, y, sample_weight=y < 1e6),
    }
    test = test[:TEST_ROW_COUNT]
    return {
        name: score_model(m, test["structure"], test["K_VRH_GPa"]) for name, m in models.items()
    }


PARTS = {
    part.__name__.removeprefix("measure_"): part
    for part in (
        measure_duplicates,
        measure_trajectories,
        measure_new_anions,
        measure_random_split,
        measure_extensivity,
        measure_outlier,
    )
}

if __name__ == "__main__":
    parser = build_argument_parser(__doc__, PARTS)
    parser.add_argument("--design", action="store_true", help="score `train` rows only")
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    RESULTS_DIRECTORY.mkdir(parents=True, exist_ok=True)
    for part in options.parts:
        file = RESULTS_DIRECTORY / (f"{part}, design.json" if options.design else f"{part}.json")
        if not file.exists():
            file.write_text(json.dumps(PARTS[part](options), default=float))
        table = pd.DataFrame(json.loads(file.read_text())).T
        cells = table.map(lambda x: f"{x:.3g}" if isinstance(x, float) else x, na_action="ignore")
        print_table([part, *table.columns], cells.fillna("").itertuples())
