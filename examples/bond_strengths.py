"""Compare the C-C bonds of molecules and crystals, and watch a distortion split the Ti-O bonds.

The figure is saved in the current directory.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from ase import Atoms
from ase.build import bulk, graphene, molecule

from rosa_sklearn import bond_table

TITANIUM_INDEX, AXIAL_OXYGEN_INDEX = 1, 2  # in `build_barium_titanate`


def build_barium_titanate(shift):
    """Cubic BaTiO₃, with the titanium moved up by `shift` Å."""
    sites = [(0, 0, 0), (0.5, 0.5, 0.5), (0.5, 0.5, 1), (0.5, 0, 0.5), (0, 0.5, 0.5)]
    crystal = Atoms("BaTiO3", scaled_positions=sites, cell=[4.0, 4.0, 4.0], pbc=True)
    crystal.positions[TITANIUM_INDEX, 2] += shift
    return crystal


def draw_carbon_bonds(ax):
    structures = {
        "ethane": molecule("C2H6"),
        "diamond": bulk("C"),
        "graphene": graphene(),
        "benzene": molecule("C6H6"),
        "ethene": molecule("C2H4"),
        "ethyne": molecule("C2H2"),
    }
    rows = {}
    for name, structure in structures.items():
        bonds = bond_table(structure, cutoff=1.8).query("elements == 'C-C'")
        rows[name] = bonds[["length", "energy", "order"]].mean()
    table = pd.DataFrame(rows).T
    print(table.round(2))

    ax.plot(table["length"], table["order"], "o")
    for name, row in table.iterrows():
        offset = (7, -4 if name == "diamond" else 2)  # clear of ethane
        ax.annotate(name, (row["length"], row["order"]), offset, textcoords="offset points")
    ax.set(title="C-C bonds", xlabel="Length (Å)", ylabel="Bond order", xlim=(1.15, 1.65))


def draw_titanium_bonds(ax):
    shifts, orders = np.linspace(0, 0.2, 11), []
    for shift in shifts:
        bonds = bond_table(build_barium_titanate(shift), cutoff=2.5).query("elements == 'Ti-O'")
        # The oxygens above and below are one atom, in two images of the cell.
        on_axis = bonds["second"] == AXIAL_OXYGEN_INDEX
        in_this_cell = bonds["image"] == (0, 0, 0)
        orders.append(
            {
                "O above": bonds["order"][on_axis & in_this_cell].item(),
                "four O around": bonds["order"][~on_axis].mean(),
                "O below": bonds["order"][on_axis & ~in_this_cell].item(),
            }
        )
    pd.DataFrame(orders, shifts).plot(ax=ax, marker=".", xticks=shifts[::2])
    ax.set(title="Ti-O bonds in BaTiO$_3$", xlabel="Shift of Ti (Å)", ylabel="Bond order")
    ax.legend(frameon=False)


def main():
    figure, (left, right) = plt.subplots(ncols=2, figsize=(10, 3.8), layout="constrained")
    draw_carbon_bonds(left)
    draw_titanium_bonds(right)
    for ax in figure.axes:
        ax.spines[["top", "right"]].set_visible(False)
    figure.savefig("bond-strengths.png")


if __name__ == "__main__":
    main()
