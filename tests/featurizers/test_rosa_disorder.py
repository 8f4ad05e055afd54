"""Rows of structures with partial occupancy or a charge."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pymatgen.core import Lattice, Molecule, Structure

from rosa_sklearn import BACDFeaturizer, ROSAFeaturizer, clear_cache, make_featurizer
from rosa_sklearn.featurizers.rosa._disorder import MAX_CELLS
from rosa_sklearn.io import to_validated_geometry

ROSA = ROSAFeaturizer(kpoint_length=7).set_output(transform="pandas")


def build_rock_salt(cation, anion, a=4.2):
    fcc = Lattice(a / 2 * (1 - np.eye(3)))
    return Structure(fcc, [cation, anion], [(0, 0, 0), (0.5, 0.5, 0.5)])


def build_silicon(first_site):
    cubic = Structure.from_spacegroup(227, Lattice.cubic(5.43), ["Si"], [(0, 0, 0)])
    return cubic.replace(0, first_site)


def build_split_sites():
    sites = [{"Mg": 0.7, "Li": 0.2}, "O", {"Li": 0.4}, {"Li": 0.4}, {"F": 0.45}, {"F": 0.45}]
    fractions = [(0, 0, 0), (0.5, 0, 0), (0.5, 0.5, 0.08), (0.5, 0.5, -0.08)]
    return Structure(
        Lattice.tetragonal(4, 4.6), sites, [*fractions, (0, 0.06, 0.5), (0, -0.06, 0.5)]
    )


def test_a_trace_dopant_preserves_the_row():
    sites = ["Si", {"Si": 1 - 1e-6, "Bi": 1e-6}, {"Si": 0.999}, {"Bi": 1}]
    pure, doped, vacant, other = make_featurizer().transform(list(map(build_silicon, sites)))
    assert_allclose(doped, pure, rtol=1e-4, atol=1e-3)
    assert (abs(vacant - pure) < 0.02 * (abs(pure) + abs(other) + 1)).all()


def test_a_sweep_of_composition_is_smooth():
    amounts = np.linspace(0, 1, 21)
    rows = ROSA.transform([build_rock_salt({"Mg": 1 - x, "Al": x}, "O") for x in amounts])
    assert (rows.diff().abs().max() <= 0.25 * (rows.max() - rows.min()) + 1e-3).all()


@pytest.mark.parametrize(
    "sites",
    [({"Mg": 0.6, "Li": 0.2, "Al": 0.2}, "O"), ({"Mg": 0.8, "Li": 0.2}, {"F": 0.2, "O": 0.8})],
)
def test_a_balanced_formula_is_an_insulator_though_its_ordered_cells_are_metals(sites):
    metal, balanced = ROSA.transform([build_rock_salt("Li", "O"), build_rock_salt(*sites)])[
        "gap.overlap"
    ]
    assert metal > 0.5
    assert balanced < 0.01


def test_the_cells_have_the_true_composition_and_no_two_alternatives():
    structure = build_split_sites()
    cells, weights, multiplicities, missing, *_ = ROSA.calculation().build_ordered_cells(
        to_validated_geometry(structure)
    )
    amounts = (weights * multiplicities) @ [
        np.bincount(cell.numbers, minlength=13) for cell in cells
    ]
    assert_allclose(amounts[[3, 8, 9, 12]], [1.0, 1, 0.9, 0.7])
    assert missing == pytest.approx(0)
    for cell in cells:
        ordered = Structure(cell.cell, cell.numbers, cell.positions, coords_are_cartesian=True)
        assert not len(ordered.get_neighbor_list(1.5)[0])


@pytest.mark.parametrize("seed", range(4))
def test_the_row_does_not_depend_on_the_cell_setting(seed):
    rng, structure = np.random.default_rng(seed), build_split_sites()
    other = structure * [[1, 1, 0], [0, 2, 0], [0, -1, 1]]
    other.translate_sites(range(len(other)), rng.random(3))
    order = rng.permutation(len(other))
    rotation = np.linalg.qr(rng.normal(size=(3, 3)))[0]
    other = Structure(
        other.lattice.matrix @ rotation, [other[i].species for i in order], other.frac_coords[order]
    )
    assert_allclose(*ROSA.transform([other, structure]).to_numpy(), rtol=2e-3, atol=2e-3)


def test_many_elements_give_few_cells_with_continuous_weights():
    def compute_alloy_weights(shift):
        amounts = np.full(8, 1 / 8) + shift * np.arange(-3.5, 4)
        site = dict(zip(["Ti", "V", "Cr", "Mn", "Fe", "Co", "Ni", "Cu"], amounts, strict=True))
        cells, weights, *_ = ROSA.calculation().build_ordered_cells(
            to_validated_geometry(Structure(2.5 * np.eye(3), [site], [(0, 0, 0)]))
        )
        assert len(cells) <= MAX_CELLS
        return np.bincount([cell.numbers[0] for cell in cells], weights, 30)

    weights = np.array([compute_alloy_weights(shift) for shift in np.linspace(0, 0.03, 61)])
    assert abs(weights[-1] - weights[0]).max() > 0.1
    assert abs(np.diff(weights, axis=0)).max() < 0.08


def test_stored_rows_are_shared_between_trace_settings_only_where_they_agree(tmp_path):
    structures = [build_silicon("Si"), build_silicon({"Si": 0.999, "Bi": 0.001})]
    rows = []
    for trace in 0.0, 0.05:
        clear_cache()
        rows.append(BACDFeaturizer(trace_occupancy=trace, memory=tmp_path).transform(structures))
    assert_array_equal(rows[0][0], rows[1][0])
    assert abs(rows[0][1] - rows[1][1]).max() > 100
    stored = sum(path.stat().st_size for path in tmp_path.rglob("*.rows"))
    assert stored // rows[0][0].nbytes == 3


def test_hydroxide_has_a_gap_and_its_radical_has_none():
    hydroxyls = [Molecule("OH", [(0, 0, 0), (0, 0, 0.97)], charge=q) for q in (0, -1)]
    radical, anion = ROSA.transform(hydroxyls)["gap.indirect"]
    assert radical == 0
    assert anion > 4


def test_the_row_depends_continuously_on_the_charge_per_primitive_cell():
    def build_charged(repeats, charge):
        structure = build_rock_salt("Mg", "O") * repeats
        return structure.set_charge(charge)

    cases = [(1, 0), (1, 1e-5), (1, 0.125), (2, 1)]
    neutral, trace, small, large = ROSA.transform(
        [build_charged(*case) for case in cases]
    ).to_numpy()
    assert_allclose(trace, neutral, atol=2e-3)
    assert_allclose(large, small, atol=2e-3)
    assert abs(small - neutral).max() > 0.3
