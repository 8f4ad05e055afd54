"""Structures from the dicts into which pymatgen, ASE and JARVIS serialize them."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ase import Atoms

if TYPE_CHECKING:
    from pymatgen.core import IMolecule, IStructure

_TRAJECTORY_FIELDS = (
    "species",
    "coords",
    "lattice",
    "constant_lattice",
    "charge",
    "spin_multiplicity",
    "base_positions",
)


def build_structure(fields: Mapping) -> Atoms | IStructure | IMolecule:
    """Return the structure whose `as_dict`, `todict` or `to_dict` gave these fields."""
    try:
        if "atoms_json" in fields:
            return _build_mson_atoms(fields)
        if "positions" in fields:
            return Atoms.fromdict(dict(fields))
        if "lattice_mat" in fields:  # JARVIS
            keyword = "positions" if fields["cartesian"] else "scaled_positions"
            coordinates = {keyword: fields["coords"]}
            return Atoms(fields["elements"], cell=fields["lattice_mat"], pbc=True, **coordinates)
        from pymatgen.core import Molecule, Structure

        from rosa_sklearn.structures import check_atom_count  # deferred, as it loads Numba

        check_atom_count(len(fields["sites"]))
        return (Structure if "lattice" in fields else Molecule).from_dict(dict(fields))
    except (KeyError, TypeError, AttributeError) as error:
        is_key_error = isinstance(error, KeyError)
        cause = f"{error} is missing or unknown" if is_key_error else "a field has the wrong type"
        raise ValueError(f"the dict is not a pymatgen or ASE structure: {cause}") from error


def _build_mson_atoms(fields: Mapping) -> Atoms:
    from ase.io.jsonio import decode

    atoms = decode(fields["atoms_json"])
    atoms.info.update(fields.get("atoms_info", {}))
    for key in "charge", "spin_multiplicity":
        if fields.get(key):
            atoms.info.setdefault(key, fields[key])
    return atoms


def split_trajectory(fields: Mapping) -> list[dict[str, Any]]:
    """Return the dict of each frame, given the JSON data of a pymatgen Trajectory."""
    from pymatgen.core.trajectory import Trajectory

    trajectory = Trajectory(
        **{name: _unwrap_species(fields.get(name)) for name in _TRAJECTORY_FIELDS},
        coords_are_displacement=fields["coords_are_displacement"],
        frame_properties=fields.get("frame_properties"),
        site_properties=fields.get("site_properties"),
    )
    return [frame.as_dict() for frame in trajectory]


def _unwrap_species(value: Any) -> Any:
    """Undo the JSON encoder's wrapping of an element or a composition."""
    if isinstance(value, list):
        return [_unwrap_species(item) for item in value]
    if not isinstance(value, dict):
        return value
    occupancies = {key: amount for key, amount in value.items() if not key.startswith("@")}
    return value.get("data", value.get("element", occupancies))
