"""Make a small nanoparticle data set, and learn its energy from the geometry alone.

Cut a particle from a crystal, heat it, label snapshots with an ASE calculator, and fit the
co-model. Gold with EMT takes seconds; for TiO₂, start from anatase and use DFTB or DFT.
"""

import numpy as np
from ase import units
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.md import Langevin
from sklearn.pipeline import make_pipeline

from rosa_sklearn import CooperativeEnsembleRegressor, SymmetryFunctionFeaturizer


def cut_particle(crystal, radius):
    """Return the atoms within `radius` Å of one atom of the crystal."""
    repeats = np.ceil(2 * radius * crystal.cell.reciprocal().lengths()).astype(int) + 1
    supercell = crystal.repeat(repeats)
    offsets = supercell.get_distances(0, range(len(supercell)), mic=True, vector=True)
    supercell.set_positions(offsets)
    supercell.set_pbc(False)
    supercell.set_cell(None)
    return supercell[np.linalg.norm(offsets, axis=1) <= radius]


def sample_heating_run(particle, calculator, temperatures, snapshot_count=4):
    """Yield a temperature, a snapshot and its energy per atom, at each of `temperatures`."""
    particle.calc = calculator
    rng = np.random.default_rng(0)
    for temperature in temperatures:
        dynamics = Langevin(
            particle, 8 * units.fs, temperature_K=temperature, friction=0.2, fixcm=False, rng=rng
        )
        for _ in range(snapshot_count):
            dynamics.run(25)
            yield temperature, particle.copy(), particle.get_potential_energy() / len(particle)


def main():
    particle = cut_particle(bulk("Au", cubic=True), radius=6.0)
    temperatures, structures, energies = zip(
        *sample_heating_run(particle, EMT(), range(50, 801, 50)), strict=True
    )
    temperatures, energies = np.array(temperatures), np.array(energies)

    # Snapshots at one temperature are correlated, so they are held out together.
    is_test = temperatures % 200 == 150
    train_structures = [structures[row] for row in np.flatnonzero(~is_test)]
    test_structures = [structures[row] for row in np.flatnonzero(is_test)]
    ensemble = CooperativeEnsembleRegressor(cv=5, random_state=0)
    model = make_pipeline(SymmetryFunctionFeaturizer(), ensemble)
    model.fit(
        train_structures,
        energies[~is_test],
        cooperativeensembleregressor__groups=temperatures[~is_test],
    )

    errors = model.predict(test_structures) - energies[is_test]
    print(ensemble.results_[["mae", "weight", "reason"]].to_string())
    print(f"{particle.symbols}: standard deviation {1000 * energies.std():.1f} meV/atom")
    print(f"RMSE at unseen temperatures: {1000 * np.sqrt(np.mean(errors**2)):.2f} meV/atom")


if __name__ == "__main__":
    main()
