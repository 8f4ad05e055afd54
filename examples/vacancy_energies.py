"""Learn vacancy energies on small Cu-Ag particles, and map them over a larger small.

ASE's cheap EMT potential replaces DFT. The figure is saved in the current directory.
"""

import matplotlib.pyplot as plt
import numpy as np
from ase import Atoms
from ase.calculators.emt import EMT
from ase.cluster import Octahedron

from rosa_sklearn import make_regressor, site_table

# The atoms along an octahedron's edge, and the layers cut off each corner.
SMALL_SHAPES = [(3, 0), (4, 1), (4, 0), (5, 2)]  # 19, 38, 44 and 55 atoms
LARGE_SHAPE = (5, 1)  # 79 atoms


def build_random_particle(shape, rng):
    particle = Atoms(Octahedron("Cu", *shape, latticeconstant=3.8))
    particle.symbols = rng.choice(["Cu", "Ag"], len(particle))
    return particle


def compute_vacancy_energies(particle, sites):
    """Return the energy in eV to move each of `sites` into its bulk metal; NaN for others."""
    energies = np.full(len(particle), np.nan)
    pristine_energy = EMT().get_potential_energy(particle)
    for site in sites:
        defective = particle[np.arange(len(particle)) != site]
        energies[site] = EMT().get_potential_energy(defective) - pristine_energy
    return energies


def draw_particle(ax, particle, energies):
    rotated = particle.copy()
    rotated.rotate(25, "y")
    rotated.rotate(20, "x")
    back_to_front = rotated.positions[:, 2].argsort()
    x, y, _ = rotated.positions[back_to_front].T
    markers = ax.scatter(x, y, 1700, energies[back_to_front], cmap="YlGnBu", edgecolors="0.2")
    ax.figure.colorbar(markers, label="Predicted vacancy energy (eV)", shrink=0.85)
    ax.set(title=particle.get_chemical_formula(), aspect="equal")
    ax.margins(0.12)
    ax.set_axis_off()


def draw_parity_plot(ax, assessment):
    for element, rows in assessment.groupby("element"):
        errors = rows["prediction"] - rows["low"], rows["high"] - rows["prediction"]
        ax.errorbar(rows["true"], rows["prediction"], errors, fmt=".", lw=0.6, label=element)
    ax.axline((1, 1), slope=1, color="black", linewidth=0.8)
    ax.set(xlabel="EMT (eV)", ylabel="Predicted, with 90% interval (eV)")
    ax.legend(title="Atom removed", frameon=False)
    ax.spines[["top", "right"]].set_visible(False)


def main():
    rng = np.random.default_rng(0)
    particles = [build_random_particle(shape, rng) for shape in SMALL_SHAPES * 3]
    labels = [
        compute_vacancy_energies(small, rng.choice(len(small), 15, replace=False))
        for small in particles
    ]
    sites = site_table(particles, {"energy": labels})
    model = make_regressor(site_column="site", random_state=0)
    model.fit(sites[["structure", "site"]], sites["energy"])
    print(model.summary())

    large = build_random_particle(LARGE_SHAPE, rng)
    assessment = model.assess(site_table([large]))
    assessment["element"] = large.get_chemical_symbols()
    assessment["true"] = compute_vacancy_energies(
        large, range(len(large))
    )  # only to check the model
    print(assessment.nsmallest(5, "prediction").round(2).to_string())
    error = (assessment["prediction"] - assessment["true"]).abs().mean()
    coverage = assessment["true"].between(assessment["low"], assessment["high"]).mean()
    print(f"MAE {error:.3f} eV. The intervals hold {coverage:.0%} of the true values.")
    print(f"{assessment['familiar'].sum()} of the {len(large)} sites are familiar.")

    figure, (left, right) = plt.subplots(ncols=2, figsize=(10, 4), layout="constrained")
    draw_particle(left, large, assessment["prediction"].to_numpy())
    draw_parity_plot(right, assessment)
    figure.savefig("vacancy-energies.png")


if __name__ == "__main__":
    main()
