"""Errors on properties of single atoms, beside DScribe's SOAP, and the time that sites take.

python -m benchmarks.sites DATA [--parts vacancies moments speed] [--no-soap]
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.model_selection import GroupShuffleSplit

from benchmarks._common import (
    build_argument_parser,
    load_dataset,
    measure_cpu_seconds,
    print_table,
    sample_for_timing,
)
from rosa_sklearn import (
    CooperativeEnsembleRegressor,
    SiteFeaturizer,
    clear_cache,
    make_featurizer,
    make_regressor,
    site_table,
)
from rosa_sklearn.featurizers import featurize_structures

MIN_MAGNETIC_MOMENT = 0.5  # μB
SOAP_COMPONENT_COUNT = 512
MAX_SOAP_VALUES = 20_000_000  # a larger table runs only as its principal components


def load_vacancies(data_directory: Path) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the sites, and which are test rows."""
    sites = site_table(load_dataset(data_directory, "oxygen_vacancies"), "e_vac_q0_eV")
    return sites.assign(y=sites["e_vac_q0_eV"]), (sites["split"] == "test").to_numpy()


def load_moments(data_directory: Path) -> tuple[pd.DataFrame, np.ndarray]:
    """The size of each moment, since the labels' signs follow an order that is no input."""
    sites = site_table(load_dataset(data_directory, "expt_formation_enthalpy"), "site_magmom_muB")
    splitter = GroupShuffleSplit(1, test_size=0.2, random_state=0)
    test = next(splitter.split(sites, groups=sites["source_id"]))[1]
    return sites.assign(y=sites["site_magmom_muB"].abs()), sites.index.isin(test)


def compute_soap_table(sites: pd.DataFrame, compression: str, n_max: int, l_max: int) -> np.ndarray:
    """SOAP, then the atom's own element, which SOAP holds only as a part of the density."""
    from dscribe.descriptors import SOAP

    structures = sites.groupby("structure_id", sort=False).agg({"structure": "first", "site": list})
    species = sorted({number for atoms in structures["structure"] for number in atoms.numbers})
    soap = SOAP(
        5.0, n_max, l_max, 0.4, species=species, periodic=True, compression={"mode": compression}
    )
    rows = [
        np.hstack([soap.create(atoms, indices), atoms.numbers[indices, None] == species])
        for atoms, indices in structures.itertuples(index=False)
    ]
    return np.vstack(rows, dtype=np.float32)


def iter_soap_tables(sites: pd.DataFrame, test: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """With so many elements SOAP is too wide to fit, so two of DScribe's compressions run."""
    yield "mu2", compute_soap_table(sites, "mu2", 8, 6)
    table = compute_soap_table(sites, "mu1nu1", 4, 3)
    components = PCA(SOAP_COMPONENT_COUNT, random_state=0).fit(table[~test]).transform(table)
    yield f"mu1nu1, {SOAP_COMPONENT_COUNT} components", components
    if table.size <= MAX_SOAP_VALUES:
        yield f"mu1nu1, all {table.shape[1]:,} columns", table


def iter_soap_predictions(
    sites: pd.DataFrame, test: np.ndarray
) -> Iterator[tuple[str, np.ndarray]]:
    for name, table in iter_soap_tables(sites, test):
        # `make_regressor` also learns from only one of equivalent atoms with the same label.
        train = np.flatnonzero(~test)
        keys = np.column_stack([table[train, :32], sites["y"].to_numpy()[train]]).round(3)
        train = train[np.sort(np.unique(keys, axis=0, return_index=True)[1])]
        y, groups = (sites[name].to_numpy()[train] for name in ("y", "source_id"))
        model = CooperativeEnsembleRegressor(random_state=0).fit(table[train], y, groups=groups)
        yield f"SOAP, {name}", model.predict(table[test]).clip(*get_bounds(sites))


def get_bounds(sites: pd.DataFrame) -> tuple[float | None, None]:
    return 0.0 if "site_magmom_muB" in sites else None, None


def iter_score_rows(sites: pd.DataFrame, test: np.ndarray, with_soap: bool) -> Iterator[list]:
    X, y = sites[["structure", "site"]], sites["y"].to_numpy()

    def format_row(name: str, predicted: np.ndarray, coverage: str = "") -> list:
        errors = abs(predicted - y[test])
        scores = errors.mean(), np.mean(errors**2) ** 0.5
        magnetic_error = ""
        if "site_magmom_muB" in sites:
            magnetic_error = f"{errors[y[test] > MIN_MAGNETIC_MOMENT].mean():.3f}"
        return [name, *(f"{score:.3f}" for score in scores), magnetic_error, coverage]

    yield format_row("the training median", np.median(y[~test]))
    model = make_regressor(site_column="site", bounds=get_bounds(sites), random_state=0)
    model.fit(X[~test], y[~test], groups=sites["source_id"][~test])
    assessment = model.assess(X[test])
    coverage = ((assessment["low"] <= y[test]) & (y[test] <= assessment["high"])).mean()
    yield format_row("make_regressor", assessment["prediction"].to_numpy(), f"{coverage:.0%}")
    if "site_magmom_muB" in sites:
        yield format_row("state.moment alone", abs(model.descriptors(X[test])["state.moment"]))
    if with_soap:
        yield from (format_row(*result) for result in iter_soap_predictions(sites, test))


def measure_speed(data_directory: Path) -> Iterator[list]:
    """CPU time on one core, interleaved in chunks, so that all run under the same load."""
    crystals = sample_for_timing(data_directory, "mp_gap_eform", 200)
    workloads = {
        "SiteFeaturizer, every atom": lambda part: SiteFeaturizer().transform(
            [(atoms, site) for atoms in part for site in range(len(atoms))]
        ),
        "make_featurizer()": make_featurizer().fit_transform,
        "make_featurizer() with graphs": partial(
            featurize_structures, make_featurizer(), skip_errors=False, graphs=True
        ),
    }
    totals = dict.fromkeys(workloads, 0.0)
    for featurize in workloads.values():
        featurize(sample_for_timing(data_directory, "mp_gap_eform", 20))  # loads the kernels
    for start in range(0, len(crystals), 20):
        for name, featurize in workloads.items():
            clear_cache()
            totals[name] += measure_cpu_seconds(featurize, crystals[start : start + 20])
    return ([name, f"{1000 * total / len(crystals):.1f}"] for name, total in totals.items())


def main() -> None:
    tasks = {"vacancies": load_vacancies, "moments": load_moments}
    parser = build_argument_parser(__doc__, [*tasks, "speed"])
    parser.add_argument("--no-soap", action="store_true", help="run without DScribe")
    arguments = parser.parse_args()
    for part in arguments.parts:
        if part == "speed":
            print_table(["descriptors", "ms per crystal"], measure_speed(arguments.data))
            continue
        sites, test = tasks[part](arguments.data)
        print(f"\n{part}: {np.sum(~test):,} training and {test.sum():,} test sites")
        header = ["model", "MAE", "RMSE", "MAE above 0.5 μB", "90% coverage"]
        print_table(header, iter_score_rows(sites, test, not arguments.no_soap))


if __name__ == "__main__":
    main()
