"""The display name and the description of each descriptor group, for plots and the web page."""

from typing import NamedTuple


class GroupDescription(NamedTuple):
    name: str
    description: str


_DESCRIPTIONS = {
    # ROSAFeaturizer
    "VBM": ("Valence band", "Energies and orbital character of the highest occupied states"),
    "CBM": ("Conduction band", "Energies and orbital character of the lowest empty states"),
    "gap": ("Gaps without spin", "Direct, indirect and averaged gaps of the one-shot DFT step"),
    "DOS": ("Density of states", "Number of states around the Fermi level"),
    "Q": ("Atomic charges", "Mulliken charges and their electrostatics"),
    "e": ("Energy terms", "Fermi level and energies per atom"),
    "M": ("Gaps and moments with spin", "Includes the plain gap of a non-magnetic structure"),
    # BACDFeaturizer
    "A": ("Element properties", "Composition, and tabulated properties of the elements"),
    "T": ("Thermal properties", "Thermal data of the elements, and estimates of vibration"),
    "Geo": ("Bond geometry", "Distances, angles, electrostatics and packing"),
    "SG": ("Symmetry", "Space group and primitive cell"),
    # SymmetryFunctionFeaturizer
    "G1": ("Radial distribution", "Number of neighbours at each distance"),
    "G2": ("Element-weighted distances", "Neighbours at each distance, weighted by their elements"),
    # SiteFeaturizer
    "element": ("Site element", "Tabulated properties of the atom's element"),
    "geometry": ("Site geometry", "Bond lengths, coordination and Madelung potential"),
    "state": ("Site electronic state", "Charge, moment, orbital populations and local states"),
    "bonds": ("Site bond strength", "Sums of bond energies, overlap populations and bond orders"),
    "shells": ("Neighbour shells", "Like and unlike neighbours at each distance"),
    "share": ("Role in neighbours' bonds", "What the neighbours would lose without the atom"),
    "valence": ("Valence-weighted neighbours", "Sums of their descriptors, times bond valence"),
    "bonded": ("Bonded neighbours", "Their descriptors, weighted by bond valence"),
    "nearby": ("Nearby atoms", "Their descriptors, averaged evenly"),
    # `explain`
    "atoms": ("Structure itself", "What the model reads directly: graph, composition or cell size"),
}


def describe_group(code: object) -> GroupDescription:
    """Return the description of a group. Any other code, such as an input, is its own name."""
    return GroupDescription(*_DESCRIPTIONS.get(str(code), (str(code), "")))


def format_group_label(code: object) -> str:
    """Return a group's name, followed by the code that its columns start with."""
    return f"{describe_group(code).name} ({code})" if code in _DESCRIPTIONS else str(code)
