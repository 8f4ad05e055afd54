"""Converting ASE and pymatgen objects to a Geometry, with their occupancies, charge and spins."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import chain
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers, chemical_symbols

from rosa_sklearn.io._charges import sum_partial_charges
from rosa_sklearn.structures import Geometry, check_atom_count

if TYPE_CHECKING:
    from pymatgen.core import IMolecule, IStructure

type SiteEntry = tuple[int, int, float]  # site index, atomic number, occupancy

_MIN_MOMENT = 0.1  # μB; a smaller moment is noise, with no direction
_MAX_ATOMIC_NUMBER = len(chemical_symbols) - 1
_OCCUPANCY_ARRAYS = {"occupancy", "occupancies", "occ"}
_MULTIPLICITY_KEYS = "spin_multiplicity", "multiplicity", "Multiplicity", "mult"


def convert_ase(atoms: Atoms) -> Geometry:
    numbers, positions = atoms.arrays["numbers"], atoms.arrays["positions"]
    check_atom_count(len(numbers))
    site_indices: Any = slice(None)
    occupancies = _get_occupancy_array(atoms)
    if (
        occupancies is None
        and "occupancy" in (info := atoms.info)
        and isinstance(info["occupancy"], Mapping)
    ):
        site_indices, numbers, occupancies = _merge_entries(_list_info_occupancies(atoms))
        positions = positions[site_indices]
    return Geometry(
        np.array(numbers, np.int64),
        np.array(positions, np.float64, order="C"),
        atoms.cell.array.copy(),
        atoms.pbc.copy(),
        np.ones(len(numbers)) if occupancies is None else occupancies,
        _get_ase_charge(atoms),
        _find_spin_down(_get_ase_moments(atoms), site_indices),
        _get_ase_multiplicity(atoms),
    )


def _get_occupancy_array(atoms: Atoms) -> np.ndarray | None:
    """Return the per-atom occupancies, which follow their atoms through `repeat` and `sort`."""
    if len(atoms.arrays) == 2:  # only the numbers and the positions
        return None
    names = [name for name in atoms.arrays if name.lower() in _OCCUPANCY_ARRAYS]
    if not names or atoms.arrays[name := names[0]].ndim != 1:
        return None
    occupancies = np.array(atoms.arrays[name], np.float64)
    if atoms.has("bfactor"):  # many programs write 0.00 in a PDB file's occupancy column
        occupancies[occupancies == 0] = 1
    if not occupancies.all():
        raise ValueError(
            f"arrays[{name!r}] is 0 for atom {np.flatnonzero(occupancies == 0)[0]}, which is also "
            "ASE's value for an appended atom. Set its occupancy, or delete the atom"
        )
    return occupancies


def _list_info_occupancies(atoms: Atoms) -> list[SiteEntry]:
    """Read the occupancies that ASE's CIF reader stores in `info`."""
    # ASE's binary files convert the keys to integers, and drop the array that they refer to.
    by_site = {str(key): contents for key, contents in atoms.info["occupancy"].items()}
    is_partial = any(amount != 1 for contents in by_site.values() for amount in contents.values())
    if is_partial and not atoms.has("spacegroup_kinds"):
        _check_keys_are_atom_indices(atoms, by_site)
    entries = []
    keys = atoms.arrays.get("spacegroup_kinds", range(len(atoms)))
    for index, (key, symbol) in enumerate(zip(keys, atoms.get_chemical_symbols(), strict=True)):
        contents = by_site.get(str(key), {})
        if symbol not in contents:  # the atom was replaced after the file was read
            contents = {symbol: 1.0}
        entries += [(index, atomic_numbers.get(name, 0), x) for name, x in contents.items()]
    return entries


def _check_keys_are_atom_indices(atoms: Atoms, by_site: dict[str, Mapping]) -> None:
    if "unit_cell" in atoms.info:
        raise ValueError(
            "info['occupancy'] has a CIF's partial occupancies, but the array of their sites is "
            "lost, as happens in a .traj file. Use the CIF itself"
        )
    symbols = {str(index): symbol for index, symbol in enumerate(atoms.get_chemical_symbols())}
    is_reordered = any(symbols.get(key) not in contents for key, contents in by_site.items())
    repeat_count = len(atoms) // len(by_site)
    is_repeated = (
        repeat_count > 1
        and by_site.keys() == set(map(str, range(len(by_site))))
        and np.array_equal(atoms.numbers, np.tile(atoms.numbers[: len(by_site)], repeat_count))
    )
    if is_reordered or is_repeated:
        raise ValueError(
            "info['occupancy'] is keyed by atom index, and the atoms appear to have been repeated, "
            "reordered or replaced since. Give one value for each atom in arrays['occupancy']"
        )


def _get_ase_charge(atoms: Atoms) -> float:
    """ASE has no total charge, so try each convention."""
    # pymatgen's converter sets the attribute.
    stated = atoms.info.get("charge", atoms.info.get("total_charge", getattr(atoms, "charge", 0)))
    charge = _parse_charge(stated)
    if not charge and atoms.has("initial_charges"):
        return sum_partial_charges(atoms, atoms.arrays["initial_charges"])
    return charge


def _parse_charge(stated: Any) -> float:
    try:
        return float(stated or 0)
    except TypeError, ValueError:
        raise ValueError(f"the total charge is not a number: {stated!r}") from None


def _get_ase_moments(atoms: Atoms) -> np.ndarray | None:
    """Return the initial moments or else the calculated ones, as from an OUTCAR."""
    for name in "initial_magmoms", "magmom":
        if name in atoms.arrays and atoms.arrays[name].dtype.kind in "if":
            return atoms.arrays[name]
    moments = getattr(atoms.calc, "results", {}).get("magmoms")
    return np.asarray(moments) if moments is not None and len(moments) == len(atoms) else None


def _get_ase_multiplicity(atoms: Atoms) -> int | None:
    for key in _MULTIPLICITY_KEYS:
        if key in atoms.info:
            return _keep_high_multiplicity(atoms.info[key])
    stated = getattr(atoms, "spin_multiplicity", None)  # pymatgen's converter sets this
    return stated and _keep_high_multiplicity(stated)


def _keep_high_multiplicity(multiplicity: Any) -> int | None:
    """A singlet or doublet is the lowest for its electron count, and so also every default."""
    if isinstance(multiplicity, Real) and 2 < float(multiplicity) < np.inf:
        return round(float(multiplicity))
    return None


def convert_pymatgen(structure: IStructure | IMolecule) -> Geometry:
    sites = structure.sites
    check_atom_count(len(sites))
    contents = [entry for site in sites for entry in site.species.items()]
    if hasattr(structure, "lattice"):
        cell, pbc = np.array(structure.lattice.matrix), np.array(structure.lattice.pbc)
        positions = np.array([site.frac_coords for site in sites]).dot(cell)
        charge, multiplicity = _get_explicit_charge(structure, contents), None
    else:
        cell, pbc = np.zeros((3, 3)), np.zeros(3, bool)
        positions = np.array([site.coords for site in sites], np.float64)
        charge = float(structure.charge)
        multiplicity = _keep_high_multiplicity(structure.spin_multiplicity)
    # A dummy's Z is the hash of its symbol.
    elements = [z if 0 < (z := species.Z) <= _MAX_ATOMIC_NUMBER else 0 for species, _ in contents]
    amounts = [amount for _, amount in contents]
    site_indices: Any = slice(None)
    if amounts == [1.0] * len(sites):  # one whole atom on each site
        numbers, occupancies = np.array(elements, np.int64), np.array(amounts, float)
    else:
        indices = [index for index, site in enumerate(sites) for _ in site.species]
        entries = zip(indices, elements, amounts, strict=True)
        site_indices, numbers, occupancies = _merge_entries(entries)
        positions = positions[site_indices]
    spin_down = _find_spin_down(_get_pymatgen_moments(structure, contents), site_indices)
    return Geometry(numbers, positions, cell, pbc, occupancies, charge, spin_down, multiplicity)


def _get_explicit_charge(
    structure: IStructure | IMolecule, contents: list[tuple[Any, float]]
) -> float:
    """Return the charge that was set. The public `charge` defaults to the oxidation states' sum."""
    charge = _parse_charge(structure._charge)
    # `as_dict` stores that default, always as a float, and `from_dict` then sets it.
    if not charge or isinstance(structure._charge, Integral):
        return charge
    formal_charge = sum((getattr(species, "oxi_state", 0) or 0) * x for species, x in contents)
    if abs(charge - formal_charge) > 1e-8:
        return charge
    if abs(charge - round(charge)) > 1e-8 or not round(charge):  # a residue of rounded values
        return 0.0
    raise ValueError(
        f"charge={charge} equals the sum of the oxidation states, which pymatgen also stores for a "
        f"cell whose charge was never set. Call set_charge({round(charge)}), with an int, for a "
        "charged cell, or set_charge(0) for a neutral one"
    )


def _get_pymatgen_moments(
    structure: IStructure | IMolecule, contents: list[tuple[Any, float]]
) -> np.ndarray | None:
    """Return each site's `magmom` as a number or vector, or else the spin of its species."""
    moments = [site.properties.get("magmom") for site in structure.sites]
    if not [moment for moment in moments if moment is not None]:
        # An Element has no `spin`, and raises slowly if asked for it.
        if not [species for species, _ in contents if species.__dict__.get("_spin")]:
            return None
        moments = [
            sum(x * (getattr(species, "spin", 0) or 0) for species, x in site.species.items())
            for site in structure.sites
        ]
    if all(isinstance(moment, Real) for moment in moments):
        return np.array(moments, float)
    from pymatgen.electronic_structure.core import Magmom

    with suppress(TypeError, ValueError):  # a property of that name which holds no moments
        return np.array([Magmom(0 if value is None else value).global_moment for value in moments])
    return None


def _find_spin_down(moments: np.ndarray | None, site_indices: Any) -> np.ndarray | None:
    """Return a mask of the entries whose moment opposes the largest one, if there are any."""
    if moments is None:
        return None
    vectors = np.nan_to_num(moments.reshape(len(moments), -1))
    projections = vectors @ vectors[np.linalg.norm(vectors, axis=1).argmax()]
    is_down = projections[site_indices] < -_MIN_MOMENT * np.sqrt(projections.max())
    return is_down if is_down.any() else None


def _merge_entries(entries: Iterable[SiteEntry]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the site index, atomic number and occupancy of each element on each site.

    Oxidation states or isotopes of one element on one site become one entry.
    """
    totals: dict[tuple[int, int], float] = defaultdict(float)
    for site_index, number, occupancy in entries:
        if occupancy:
            totals[site_index, number] += occupancy
    keys = np.fromiter(chain.from_iterable(totals), np.int64)
    site_indices, numbers = keys.reshape(-1, 2).T.copy()
    occupancies = np.fromiter(totals.values(), float)
    occupancies[np.abs(occupancies - 1) < 1e-8] = 1
    return site_indices, numbers, occupancies
