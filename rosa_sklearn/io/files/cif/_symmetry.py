"""The symmetry operations of a CIF: those that it lists, or those of the group that it names."""

import re
from contextlib import suppress
from functools import cache, lru_cache

import gemmi
import numpy as np
from gemmi import cif
from numpy.typing import NDArray
from pymatgen.core import SymmOp

from rosa_sklearn.io.files._errors import FileError, quote_line
from rosa_sklearn.io.files.cif._syntax import get_text

type Floats = NDArray[np.float64]  # operations have the shape (n, 3, 4): a matrix and a translation
type Settings = tuple[tuple[str, ...], ...]  # for each choice of axes, each origin's Hall symbol

_METRIC_TOLERANCE = 0.05
_GENERAL_POSITION = np.array([0.1372, 0.2917, 0.4243]) + np.pi / 1000  # on no symmetry element
_LIST_OPERATIONS = "Export the structure with all its symmetry operations, or in P1"
_MAGNETIC_TAG = "_space_group_symop_magn_operation_xyz"
_CENTRING_TAG = "_space_group_symop_magn_centering_xyz"
_OPERATION_TAGS = "_space_group_symop_operation_xyz", "_symmetry_equiv_pos_as_xyz", _MAGNETIC_TAG
_NUMBER_TAGS = "_space_group_IT_number", "_symmetry_Int_Tables_number"
_NAME_TAGS = (
    "_space_group_name_H-M_alt",
    "_symmetry_space_group_name_H-M",
    "_space_group_name_H-M_full",
    "_space_group_name_H-M_ref",
    *_NUMBER_TAGS,
)
_BNS_TAGS = "_space_group_magn_name_BNS", "_space_group_magn_number_BNS"
_MODULATION_TAGS = (
    "_space_group_ssg_name",
    "_space_group_symop_ssg_operation_algebraic",
    "_space_group_symop_magn_ssg_operation_algebraic",
)
# What may follow a symbol: an origin, the group's number, or axes, which the cell determines.
_SYMBOL_SUFFIX = re.compile(
    r"(?i)[\s:({]*((origin|hex|rho).*|[SZHR]{1,2}|[:O]\s*[12]|[({#][no. #]*\d+[)}]?)$"
)


def list_candidate_operations(block: cif.Block, cell: Floats) -> list[Floats]:
    """Return each set of operations that is consistent with the block. Usually there is one."""
    hall = get_text(block, "_space_group_name_Hall", "_symmetry_space_group_name_Hall")
    name = get_text(block, *_NAME_TAGS)
    origin = get_text(block, "_space_group_IT_coordinate_system_code")
    texts = next((tuple(block.find_values(t)) for t in _OPERATION_TAGS if get_text(block, t)), ())
    if not texts and get_text(block, *_MODULATION_TAGS):
        raise FileError("the structure is modulated. Export its average structure, or a supercell")
    if not texts and get_text(block, *_BNS_TAGS):
        texts = _look_up_bns_operations(block)
    if not texts and not hall and name in ("P1", "P 1"):  # the number may indicate another group
        texts, name = ("x,y,z",), get_text(block, *_NUMBER_TAGS)
    settings = _find_settings(name, hall, origin)
    if not texts:
        if named := _select_best_setting(settings, cell):
            return named
        cause = "does not fit the shape of its cell" if settings else "is not a known one"
        raise FileError(
            f"the file lists no symmetry operations, and its space group {name or hall!r} {cause}. "
            f"{_LIST_OPERATIONS}"
        )
    centring_texts = tuple(block.find_values(_CENTRING_TAG))
    listed, is_group, supergroup_settings = _analyse_operations(texts, centring_texts, settings)
    if len(listed) > 1 and _compute_metric_error(listed, cell) > _METRIC_TOLERANCE:
        raise FileError(
            f"the symmetry operations do not fit the shape of the cell. {_LIST_OPERATIONS}"
        )
    supergroups = _select_best_setting(supergroup_settings, cell)
    if not is_group and not supergroups:
        raise FileError(f"the list of symmetry operations is incomplete. {_LIST_OPERATIONS}")
    return [listed, *supergroups] if is_group else supergroups


def read_magnetic_operations(block: cif.Block) -> tuple[Floats, Floats]:
    """Return the magnetic group's operations, and -1 for each that reverses time, or else 1."""
    texts = tuple(block.find_values(_MAGNETIC_TAG))
    if not texts:
        is_listed = get_text(block, *_OPERATION_TAGS)
        is_named = get_text(block, *_BNS_TAGS)
        texts = _look_up_bns_operations(block) if is_named and not is_listed else ("x,y,z",)
    centring_texts = tuple(block.find_values(_CENTRING_TAG))
    centring_signs, signs = [
        [-1.0 if re.search(r"(.*,){3}\s*-1", text) else 1.0 for text in group]
        for group in (centring_texts or ("x,y,z",), texts)
    ]
    operations = _add_centring(np.array(list(map(parse_operation, texts))), centring_texts)
    return operations, np.outer(centring_signs, signs).ravel()


def _look_up_bns_operations(block: cif.Block) -> tuple[str, ...]:
    """Return the operations of a magnetic group in its standard setting, from pymatgen's table."""
    from pymatgen.symmetry.maggroups import MagneticSpaceGroup

    name, number = ("".join(get_text(block, tag).split()) for tag in _BNS_TAGS)
    transform = "".join(get_text(block, "_space_group_magn_transform_BNS_Pp_abc").split())
    # The transform is never passed to pymatgen, whose parser evaluates it as an expression.
    if transform not in ("", "a,b,c;0,0,0"):
        raise FileError(
            f"the magnetic space group has the non-standard setting {transform!r}, and no "
            f"operations are listed. {_LIST_OPERATIONS}"
        )
    try:
        group = MagneticSpaceGroup(name or list(map(int, number.split("."))))
    except (TypeError, ValueError, IndexError) as error:
        raise FileError(
            f"the magnetic space group {name or number!r} is not a known one. {_LIST_OPERATIONS}"
        ) from error
    return tuple(operation.as_xyzt_str() for operation in group.symmetry_ops)


@lru_cache(maxsize=1024)
def _analyse_operations(
    texts: tuple[str, ...], centring_texts: tuple[str, ...], settings: Settings
) -> tuple[Floats, bool, Settings]:
    """Return the operations, whether they form a group, and the settings that are supergroups.

    Some programs omit the centring, or list only x,y,z beside the group's name.
    """
    operations = np.array(list(dict.fromkeys(map(parse_operation, texts))))
    operations = _add_centring(operations, centring_texts)
    orbit = _hash_images(_GENERAL_POSITION, operations)
    sample_points = operations[:: 1 + len(operations) // 7] @ [*_GENERAL_POSITION, 1]
    supergroups = [
        tuple(
            hall
            for hall in origins
            if _hash_images(_GENERAL_POSITION, _expand_hall_symbol(hall)) > orbit
        )
        for origins in settings
    ]
    is_closed = orbit >= _hash_images(sample_points, operations)
    return operations, is_closed, tuple(filter(None, supergroups))


def _add_centring(operations: Floats, centring_texts: tuple[str, ...]) -> Floats:
    if not centring_texts:
        return operations
    shifts = np.array([parse_operation(text) for text in centring_texts]) * [0, 0, 0, 1]
    return (operations + shifts[:, None]).reshape(-1, 3, 4)


@lru_cache(maxsize=4096)
def parse_operation(text: str) -> tuple[tuple[float, ...], ...]:
    """Return the 3 × 4 matrix of a text such as ``-x, y+1/2, z``. A fourth part is ignored."""
    parts = "".join(text.strip("'\";").lower().split()).split(",")[:3]
    if len(parts) < 3 or not all(rows := tuple(map(_parse_expression, parts))):
        raise FileError(
            f"{quote_line(text)} is no symmetry operation. Write it as in '-x, y+1/2, z'"
        )
    return rows


@lru_cache(maxsize=1024)
def _parse_expression(expression: str) -> tuple[float, ...]:
    """Return the coefficients of x, y and z and the shift. gemmi supports no shifts such as 1/5."""
    if not re.fullmatch(r"[-+*/.\dxyz]+", expression):
        return ()
    row = SymmOp.from_xyz_str(f"{expression},y,z").affine_matrix[0]
    exact = np.rint(24 * row) / 24  # 0.333 means 1/3
    return tuple(np.where(np.abs(row - exact) < 1e-3, exact, row).tolist())


@lru_cache(maxsize=1024)
def _find_settings(name: str, hall: str, origin: str) -> Settings:
    """Return the settings that the symbols allow, the standard one first."""
    with suppress(RuntimeError):  # after an invalid Hall symbol, the name decides
        if hall and len(_expand_hall_symbol(hall)):
            return ((hall,),)
    if match := re.search(r"(?i)(?::\s*|\bO|origin\D*)([12])\W*$|([SZ])$", name):
        origin = match[1] or {"S": "1", "Z": "2"}[match[2].upper()]
    # Screw axes, as in P2(1)/c, P2_1/c, P2_{1}/c or P2~1~/c
    name = re.sub(r"(?<=\d)(?:\(|_\{?|~)(\d)[)}~]?", r"\1", name or hall or "P 1")
    name = _SYMBOL_SUFFIX.sub("", name)
    if name.count("/") > 1 or "-3" in name:  # a full symbol, as in P 21/n 21/m 21/a
        name = re.sub(r" 21?/| 4\d?/(?=.*-3)", " ", name)
    standard = gemmi.find_spacegroup_by_name(name)
    by_axes: dict[tuple[str, bool], list[str]] = {}
    for group in _index_groups_by_symbol().get(
        _shorten_symbol(standard.hm if standard else name), []
    ):
        is_other_origin = {group.ext, origin[:1]} == {"1", "2"}
        if (not standard or group.number == standard.number) and not is_other_origin:
            by_axes.setdefault((group.hm, group.ext == "R"), []).append(group.hall)
    order = sorted(by_axes, key=lambda axes: not standard or axes[0] != standard.hm)
    return tuple(tuple(by_axes[axes]) for axes in order)


def _select_best_setting(settings: Settings, cell: Floats) -> list[Floats]:
    """Return each origin's operations. Non-standard axes must fit the cell better to be chosen."""
    errors = [
        round(_compute_metric_error(_expand_hall_symbol(origins[0]), cell), 3)
        for origins in settings
    ]
    if min(errors, default=np.inf) > _METRIC_TOLERANCE:
        return []
    return list(map(_expand_hall_symbol, settings[errors.index(min(errors))]))


@cache
def _index_groups_by_symbol() -> dict[str, list[gemmi.SpaceGroup]]:
    groups: dict[str, list[gemmi.SpaceGroup]] = {}
    for group in gemmi.spacegroup_table():
        groups.setdefault(_shorten_symbol(group.hm), []).append(group)
    return groups


def _shorten_symbol(symbol: str) -> str:
    """Return P21/b for both ``P 21/b 1 1`` and ``P 1 1 21/b``."""
    parts = symbol.split()
    return "".join(part for part in parts if part != "1" or parts.count("1") != 2)


@lru_cache(maxsize=1024)
def _expand_hall_symbol(hall: str) -> Floats:
    return np.array([operation.float_seitz()[:3] for operation in gemmi.symops_from_hall(hall)])


def _compute_metric_error(operations: Floats, cell: Floats) -> float:
    """Return the largest relative change of the cell's metric tensor under the operations."""
    metric, matrices = cell @ cell.T, operations[:, :, :3]
    lengths = np.sqrt(metric.diagonal())
    change = matrices.transpose(0, 2, 1) @ metric @ matrices - metric
    return float(np.abs(change / lengths / lengths[:, None]).max())


def _hash_images(points: Floats, operations: Floats) -> set[int]:
    """Return an integer for each distinct image of the points within the cell."""
    images = points @ operations[:, :, :3].reshape(-1, 3).T + operations[:, :, 3].ravel()
    bins = np.floor(images.reshape(-1, 3) * 2**20).astype(np.int64) % 2**20
    return set((bins @ [1, 2**20, 2**40]).tolist())
