"""A CIF's blocks as pymatgen Structures."""

import io
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np
from ase.data import atomic_numbers, covalent_radii
from gemmi import UnitCell, cif
from pymatgen.core import Composition, Lattice, PeriodicSite, Species, Structure, SymmOp

from rosa_sklearn.io.files._errors import FileError, catch_read_error
from rosa_sklearn.io.files._source import Frame, Frames, Source
from rosa_sklearn.io.files.cif._contents import DeclaredFormula
from rosa_sklearn.io.files.cif._moments import compute_moments
from rosa_sklearn.io.files.cif._orbits import FilledCell, fill_cell
from rosa_sklearn.io.files.cif._sites import Site, read_sites
from rosa_sklearn.io.files.cif._symmetry import list_candidate_operations
from rosa_sklearn.io.files.cif._syntax import get_number, get_text, parse_document

_CELL_TAGS = [f"_cell_length_{axis}" for axis in "abc"]
_CELL_TAGS += [f"_cell_angle_{angle}" for angle in ("alpha", "beta", "gamma")]
_X_TAGS = "_atom_site_fract_x", "_atom_site_Cartn_x"
_VOLUME_TOLERANCE = 0.02


def read_cif_text(text: str, source: Source) -> Frames:
    """Yield at least one frame or error, or raise."""
    blocks = [block for block in parse_document(text) if any(map(block.find_values, _X_TAGS))]
    is_empty = True
    for block in blocks:
        frame = catch_read_error("CIF", _read_block, block, source)
        if isinstance(frame, FileError) and len(blocks) > 1:
            frame = FileError(f"in the block data_{block.name}, {frame}")
        if frame is not None:
            is_empty = False
            yield frame
    if is_empty:
        raise FileError("the CIF gives no atom's position. Use one that has the atomic coordinates")


def expand_asymmetric_unit(
    cell_parameters: list[float],
    sites: Iterable[tuple[str, str, list[float], float]],
    operations: Iterable[np.ndarray],
    items: dict[str, str],
    source: Source,
) -> Frame:
    """Fill and validate the cell of another format, by converting it to a CIF block.

    Each site has a label, element, fractional position and occupancy. `items` are further tags.
    """
    block = cif.Block("converted")
    for tag, value in (dict(zip(_CELL_TAGS, cell_parameters, strict=True)) | items).items():
        block.set_pair(tag, cif.quote(str(value)))
    if texts := [SymmOp(np.vstack([op, (0, 0, 0, 1)])).as_xyz_str() for op in operations]:
        loop = block.init_loop("_space_group_symop_", ["operation_xyz"])
        loop.set_all_values([cif.quote_list(texts)])
    tags = ["label", "type_symbol", "fract_x", "fract_y", "fract_z", "occupancy"]
    loop = block.init_loop("_atom_site_", tags)
    for label, element, position, occupancy in sites:
        loop.add_row([cif.quote(label), element, *(f"{x:.6f}" for x in (*position, occupancy))])
    if (frame := _read_block(block, source)) is None:
        raise FileError("the file has no occupied site. Check that it is complete")
    return frame


def _read_block(block: cif.Block, source: Source) -> Frame | None:
    if not block.find_values("_atom_site_fract_x"):
        if get_text(block, "_cell_length_a"):
            raise FileError(
                "the CIF has a cell, but only Cartesian coordinates. Export it with fractional ones"
            )
        from ase.io.cif import read_cif

        return read_cif(io.BytesIO(block.as_string().encode())), {}
    formula = DeclaredFormula(block)
    sites, labels_without_position = read_sites(block, formula.elements)
    if not sites:  # databases add blocks with a row of question marks
        return None
    lattice = _read_lattice(block)
    candidates = [
        fill_cell(sites, operations, lattice.matrix)
        for operations in list_candidate_operations(block, lattice.matrix)
    ]
    cell = _choose_candidate(candidates, formula, lattice)
    missing_atoms = formula.describe_missing_atoms(cell, labels_without_position)
    labels = source.check_missing_atoms(missing_atoms)
    structure = _build_structure(cell, lattice)
    if (moments := compute_moments(block, cell, lattice.matrix)) is not None:
        structure.add_site_property("magmom", list(moments))
    return structure, labels


def _read_lattice(block: cif.Block) -> Lattice:
    parameters: list[Any] = [get_number(block, tag) for tag in _CELL_TAGS]
    angles = parameters[3:]
    for tag, parameter in zip(_CELL_TAGS, parameters, strict=True):
        if not 0.5 <= parameter < 1e6:
            raise FileError(f"{tag} is missing or out of range. Give all six cell parameters")
    if not 2 * max(angles) < sum(angles) < 360:
        raise FileError(f"no cell has the angles {angles}. Correct them")
    declared, volume = get_number(block, "_cell_volume"), UnitCell(*parameters).volume
    if declared > 0 and abs(volume - declared) > 0.5 + _VOLUME_TOLERANCE * declared:
        raise FileError(
            f"the cell has a volume of {volume:.1f} Å³, but _cell_volume is {declared:g}. "
            "Correct the cell, or delete that line if the cell is correct"
        )
    return Lattice.from_parameters(*parameters)


def _choose_candidate(
    candidates: list[FilledCell], formula: DeclaredFormula, lattice: Lattice
) -> FilledCell:
    """Return the only interpretation of the symmetry that agrees with the rest of the file."""
    if len(candidates) > 1:
        penalties = [
            (formula.compute_mismatch(cell), not cell.has_declared_multiplicities())
            for cell in candidates
        ]
        ranked = zip(candidates, penalties, strict=True)
        candidates = [cell for cell, penalty in ranked if penalty == min(penalties)]
    if len(candidates) == 1:
        return candidates[0]
    # A wrong origin or a wrong group makes atoms overlap.
    ratios = [_compute_min_distance_ratio(_build_structure(cell, lattice)) for cell in candidates]
    threshold = min(0.9, 0.85 * max(ratios))
    (first, first_ratio), *others = [
        (cell, ratio) for cell, ratio in zip(candidates, ratios, strict=True) if ratio >= threshold
    ]
    for cell, ratio in others:
        if len(cell.positions) != len(first.positions) or abs(ratio - first_ratio) > 0.02:
            raise FileError(
                "the symmetry can be read in two ways, which give different crystals: the space "
                "group has two origins, or only some of its operations are listed. List all the "
                "operations, or name the origin, as in 'F d -3 m :2'"
            )
    return first


def _compute_min_distance_ratio(structure: Structure) -> float:
    """Return the minimum of distance over summed covalent radii, among atoms that coexist."""
    first, second, _, distances = structure.get_neighbor_list(3.5)
    radii = covalent_radii[[atomic_numbers[site.species.elements[0].symbol] for site in structure]]
    occupancies = np.array([site.species.num_atoms for site in structure])
    ratios = distances / (radii[first] + radii[second])
    return ratios[occupancies[first] + occupancies[second] > 1.01].min(initial=2.0)


def _build_structure(cell: FilledCell, lattice: Lattice) -> Structure:
    atoms = []
    for sites, positions in cell.iter_orbits():
        species, label = _build_composition(_list_site_contents(sites)), sites[0].label
        for position in positions:
            atoms.append(PeriodicSite(species, position, lattice, label=label, skip_checks=True))
    structure = Structure(lattice, [], [])
    structure.sites = atoms  # the constructor would copy and check each atom again
    return structure


def _list_site_contents(sites: list[Site]) -> tuple[tuple[str, float | None, float], ...]:
    total = max(1, sum(site.occupancy for site in sites))
    return tuple((site.element, site.oxidation_state, site.occupancy / total) for site in sites)


@lru_cache(maxsize=4096)
def _build_composition(contents: tuple[tuple[str, float | None, float], ...]) -> Composition:
    amounts: dict[Any, float] = defaultdict(float)
    for element, oxidation_state, occupancy in contents:
        species = element if oxidation_state is None else Species(element, oxidation_state)
        amounts[species] += occupancy
    return Composition(amounts)
