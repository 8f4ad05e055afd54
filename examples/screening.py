"""Rank alloys by a predicted bulk modulus, and see which of the predictions to trust.

ASE's cheap EMT potential replaces DFT here. The figure is saved in the working directory.
"""

from itertools import combinations_with_replacement

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from ase import units
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.eos import calculate_eos
from sklearn.model_selection import train_test_split

from rosa_sklearn import electronic_structure, make_regressor

BLUE, ORANGE = "#1f6fb2", "#d9730d"


def build_alloy(symbols):
    """Return a face-centred cubic cell of four atoms, with their mean lattice constant."""
    lattice_constant = np.mean([bulk(symbol, cubic=True).cell[0, 0] for symbol in symbols])
    crystal = bulk("Cu", a=lattice_constant, cubic=True)
    crystal.symbols = symbols
    return crystal


def index_by_formula(crystals):
    """Return a Series, whose index labels the rows of `assess` and the nearest training rows."""
    return pd.Series(
        {crystal.get_chemical_formula(empirical=True): crystal for crystal in crystals}
    )


def compute_bulk_modulus(crystal):
    """Return the bulk modulus in GPa: the expensive calculation that the model replaces."""
    crystal = crystal.copy()
    crystal.calc = EMT()
    return calculate_eos(crystal, eps=0.1).fit()[2] / units.GPa


def draw_ranking(ax, assessment):
    y = np.arange(len(assessment))
    for familiar, colour, label in [(True, BLUE, "familiar"), (False, ORANGE, "unfamiliar")]:
        mask = (assessment["familiar"] == familiar).to_numpy()
        rows = assessment[mask]
        ax.hlines(y[mask], rows["low"], rows["high"], colour, linewidth=8, alpha=0.3)
        ax.plot(rows["prediction"], y[mask], "o", color=colour, label=label)
    ax.plot(assessment["true"], y, "k|", markersize=12, label="true value (EMT)")
    ax.set_yticks(y, assessment.index)
    ax.set(title="Predictions, 90% intervals and verdicts", xlabel="Bulk modulus (GPa)")
    ax.invert_yaxis()
    ax.legend(loc="lower right", frameon=False)

    reason_axis = ax.secondary_yaxis("right")
    reason_axis.set_ticks(y, assessment["reason"], color=ORANGE)
    reason_axis.tick_params(length=0)
    reason_axis.spines[:].set_visible(False)


def draw_density_of_states(ax, crystal, name):
    energies = np.linspace(-9, 4, 300)
    density = electronic_structure(crystal).density_of_states(energies, width=0.3).sum(axis=0)
    ax.fill_between(energies, density, where=energies <= 0, color=BLUE, label="occupied")
    ax.fill_between(energies, density, color="0.75", linewidth=0, zorder=0, label="empty")
    ax.set(title=f"States of {name}, from one DFT step", xlim=(-9, 4), ylim=(0, None))
    ax.set(xlabel="Energy from the Fermi level (eV)", ylabel="States per eV and atom")
    ax.legend(loc="upper left", frameon=False)


def main():
    metals = ["Cu", "Ag", "Au", "Pd", "Pt"]
    alloys = index_by_formula(map(build_alloy, combinations_with_replacement(metals, 4)))
    train, test = train_test_split(alloys, test_size=9, random_state=0)
    model = make_regressor(bounds=(0, None), random_state=0)
    model.fit(train, train.map(compute_bulk_modulus))

    # No training structure contains aluminium or nickel.
    new_element_symbols = [
        ["Al", "Pt", "Pt", "Pt"],
        ["Al", "Al", "Cu", "Cu"],
        ["Ni", "Ni", "Pd", "Pd"],
    ]
    candidates = pd.concat([test, index_by_formula(map(build_alloy, new_element_symbols))])
    assessment = model.assess(candidates).sort_values("prediction", ascending=False)
    assessment["true"] = candidates.map(compute_bulk_modulus)  # only to check the model
    print(assessment.round(1).to_string())

    best = assessment[assessment["familiar"]].index[0]
    print(f"The stiffest of the familiar candidates is {best}.")

    figure, (left, right) = plt.subplots(
        ncols=2, figsize=(11.5, 3.8), width_ratios=[4, 3], layout="constrained"
    )
    draw_ranking(left, assessment)
    draw_density_of_states(right, candidates[best], best)
    for ax in figure.axes:
        ax.spines[["top", "right"]].set_visible(False)
    figure.savefig("overview.png")


if __name__ == "__main__":
    main()
