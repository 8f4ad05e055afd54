"""One structure's bonds, from the one-shot step."""

from typing import Any

import numpy as np
import pandas as pd
from ase.data import chemical_symbols

from rosa_sklearn._processes import limit_to_one_thread
from rosa_sklearn.electronic import (
    LATEST_DEFINITION,
    check_ordered,
    compute_bond_values,
    compute_lowdin_energies,
)
from rosa_sklearn.featurizers import Calculation, label_equivalent_atoms
from rosa_sklearn.graphs import compute_edge_keys
from rosa_sklearn.io import extract_geometry
from rosa_sklearn.structures import (
    Geometry,
    find_neighbour_pairs,
    map_to_validated_atoms,
    validate_geometry,
)

_MAX_CUTOFF = 6.5  # Å; less than any gap that counts as vacuum
_SUPERCELL_TO_CUTOFF_RATIO = 2.2  # keeps a bond apart from its images in the k-mesh's supercell
_CUTOFF_MARGIN = 0.05  # Å; reducing a cell with rounded coordinates moves its atoms slightly
_FIRST_SHELL_RATIO = 1.2  # of a nearest neighbour's distance to the atom's shortest one
_MIN_DISTANT_ORDER = 0.05  # for a pair beyond the first shell to be listed by default


def bond_table(
    structure: Any, *, cutoff: float = 5.0, least_order: float | None = None
) -> pd.DataFrame:
    """Return the bonds of an ordered structure, each once, from the step without spin.

    Parameters
    ----------
    structure : Structure, Molecule, Atoms, dict or path
    cutoff : float, default=5.0
        The longest bond in Å, up to 6.5.
    least_order : float, optional
        Pairs whose order is smaller in size are left out, and 0 keeps all. By default the table
        has each atom's nearest neighbours, and any other pair with an order of at least 0.05.

    Returns
    -------
    DataFrame
        `first` and `second` are the atoms' indices in the input, and `elements` names them.
        `image` is the lattice translation of the second atom. Then come `length` in Å, `energy`
        in eV (the integrated COHP of orthonormal orbitals, negative where the pair binds),
        `overlap_population` in electrons, and Mayer's `order`.

    Examples
    --------
    >>> from ase.build import molecule
    >>> bond_table(molecule("C2H2"))[["elements", "order"]].round().values.tolist()
    [['C-H', 1.0], ['C-C', 3.0], ['C-H', 1.0]]
    """
    if not 0 < cutoff <= _MAX_CUTOFF:
        raise ValueError(f"cutoff must be above 0 and at most {_MAX_CUTOFF:g} Å; got {cutoff!r}.")
    input_geometry = extract_geometry(structure)
    geometry = validate_geometry(input_geometry)
    check_ordered(geometry)
    calculation = Calculation.from_definition(LATEST_DEFINITION)
    ordered = calculation.build_ordered_cells(geometry)
    with limit_to_one_thread():
        labels = label_equivalent_atoms(ordered.cells[0])
        values_by_key = _compute_bond_classes(calculation, ordered.cells[0], labels, cutoff)

    # The step runs in the standard cell, whose axes differ from the input's, so the input's pairs
    # are matched to the standard cell's by their atoms and their length.
    validated_indices = map_to_validated_atoms(input_geometry, len(geometry.numbers))
    input_labels = labels[ordered.map_atoms(geometry)[0, validated_indices]]
    input_cell = validate_geometry(input_geometry, detect_vacuum=False)
    first, second, images, _, lengths = find_neighbour_pairs(input_cell, cutoff)
    keys = compute_edge_keys(input_labels[first], input_labels[second], lengths)
    values = values_by_key.reindex(keys, method="nearest").reset_index(drop=True)

    symbols = np.array(chemical_symbols, object)[input_geometry.numbers]
    table = pd.DataFrame(
        {
            "first": first,
            "second": second,
            "elements": symbols[first] + "-" + symbols[second],
            "image": list(map(tuple, images.tolist())),
            "length": lengths,
        }
    ).join(values)
    if least_order is None:
        nearest_distances = np.full(len(symbols), np.inf)
        np.minimum.at(nearest_distances, np.append(first, second), np.tile(lengths, 2))
        shell_radii = _FIRST_SHELL_RATIO * nearest_distances
        is_nearest = lengths <= np.maximum(shell_radii[first], shell_radii[second])
        is_listed = is_nearest | (table["order"].abs() >= _MIN_DISTANT_ORDER)
    else:
        is_listed = table["order"].abs() >= least_order
    order = np.lexsort((second, lengths.round(6), first))
    return table.iloc[order[is_listed.to_numpy()[order]]].reset_index(drop=True)


def _compute_bond_classes(
    calculation: Calculation, cell: Geometry, labels: np.ndarray, cutoff: float
) -> pd.DataFrame:
    """Return the mean values of each class of equivalent bonds, indexed by `compute_edge_keys`."""
    kpoint_length = max(calculation.kpoint_length, _SUPERCELL_TO_CUTOFF_RATIO * cutoff)
    step = calculation._replace(kpoint_length=kpoint_length, keep_states=True).solve_cell(cell).step
    first, second, _, vectors, lengths = find_neighbour_pairs(cell, cutoff + _CUTOFF_MARGIN)
    values = compute_bond_values(step, first, second, vectors)
    table = pd.DataFrame(
        {
            "energy": compute_lowdin_energies(step, first, second, vectors),
            "overlap_population": values.populations,
            "order": values.orders,
        }
    )
    # The step's grid and k-mesh need not have the structure's symmetry, but its bonds do.
    return table.groupby(compute_edge_keys(labels[first], labels[second], lengths).round(4)).mean()
