"""Featurize two series of compositions, each written as one small cell with a shared site.

The figure is saved in the working directory.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from pymatgen.core import Lattice, Structure

from rosa_sklearn import ROSAFeaturizer, electronic_structure


def build_doped_titanate(x):
    """Return SrTiO₃ with lanthanum on a fraction x of the strontium sites."""
    species = [{"Sr": 1 - x, "La": x}, "Ti", "O"]
    positions = [(0, 0, 0), (0.5, 0.5, 0.5), (0.5, 0.5, 0)]
    return Structure.from_spacegroup("Pm-3m", Lattice.cubic(3.905), species, positions)


def build_iron_alloy(solute, x):
    """Return body-centred cubic iron with another metal on a fraction x of the sites."""
    species = [{"Fe": 1 - x, solute: x}]
    return Structure.from_spacegroup("Im-3m", Lattice.cubic(2.87), species, [(0, 0, 0)])


def main():
    rosa = ROSAFeaturizer().set_output(transform="pandas")
    figure, (left, right) = plt.subplots(ncols=2, figsize=(10, 3.8), layout="constrained")

    titanates = pd.Series({x: build_doped_titanate(x) for x in [0, 0.001, 0.1, 0.3]})
    print(rosa.transform(titanates)[["M.gap", "M.DOS_0.15"]].round(3))
    energies = np.linspace(-8, 3, 400)
    for x in [0, 0.1, 0.3]:
        spin_densities = electronic_structure(titanates[x]).density_of_states(energies)
        left.plot(energies, spin_densities.sum(axis=0), label=f"x = {x:g}")
    left.axvline(0, color="black", linestyle="--", linewidth=0.8)
    left.set(title="Sr$_{1-x}$La$_x$TiO$_3$", ylim=(0, None))
    left.set(xlabel="Energy from the Fermi level (eV)", ylabel="States per eV and atom")

    fractions = np.linspace(0, 0.5, 11)
    for solute in ["Co", "Cr", "Al"]:
        rows = rosa.transform([build_iron_alloy(solute, x) for x in fractions])
        right.plot(fractions, rows["M.moment"], ".-", label=f"X = {solute}")
    right.set(title="Fe$_{1-x}$X$_x$", xlabel="x", ylabel="Column M.moment (μB per atom)")

    for ax in figure.axes:
        ax.legend(frameon=False)
        ax.spines[["top", "right"]].set_visible(False)
    figure.savefig("doped-series.png")


if __name__ == "__main__":
    main()
