"""Structures with known labels, and a model that is fast to fit."""

import numpy as np
import pandas as pd
from ase.build import bulk
from ase.calculators.emt import EMT
from sklearn.linear_model import Ridge

from rosa_sklearn import (
    CooperativeEnsembleRegressor,
    StructureRegressor,
    SymmetryFunctionFeaturizer,
)

METALS = ["Al", "Cu", "Ag", "Au", "Ni", "Pd"]


def make_alloys(count, seed, metals=METALS):
    """Random strained alloys of 4 or 8 atoms, and their EMT energies."""
    rng = np.random.default_rng(seed)
    structures = []
    for _ in range(count):
        atoms = bulk("Cu", a=rng.uniform(3.8, 4.2), cubic=True).repeat((1, 1, rng.integers(1, 3)))
        atoms.symbols = rng.choice(rng.choice(metals, 2), len(atoms))
        atoms.rattle(0.05, rng=rng)
        structures.append(atoms)
    return structures, np.array([EMT().get_potential_energy(atoms) for atoms in structures])


def count_atoms(structures):
    return np.array([len(atoms) for atoms in structures])


def make_fast_regressor(**settings):
    ensemble = CooperativeEnsembleRegressor([("ridge", Ridge())], random_state=0)
    settings = {"target": "plain", "random_state": 0, **settings}
    return StructureRegressor(SymmetryFunctionFeaturizer(), ensemble, **settings)


def rattle_structure(atoms, amplitude, seed):
    atoms = atoms.copy()
    atoms.rattle(amplitude, seed)
    return atoms


def make_table(structures, **extra_columns):
    return pd.DataFrame({"structure": np.fromiter(structures, object), **extra_columns})
