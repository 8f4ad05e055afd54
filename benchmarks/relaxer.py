"""Measure `StructureRelaxer` on test data that its network has not seen.

Run ``python -m benchmarks.relaxer DATA_DIRECTORY``. The part "pytorch" needs PyTorch, and "chgnet"
needs CHGNet. Times are CPU times on one core, with the cache emptied.
"""

import numpy as np
from ase.build import bulk
from ase.neighborlist import neighbor_list
from threadpoolctl import threadpool_limits

from benchmarks._common import build_argument_parser, load_dataset, measure_cpu_seconds, print_table
from rosa_sklearn import StructureRelaxer, clear_cache, ready_model
from rosa_sklearn.io import to_validated_geometry
from rosa_sklearn.pretrained._relaxation_graph import build_relaxation_graph, compute_atomic_spacing
from rosa_sklearn.pretrained._relaxation_network import (
    decode_weights,
    predict_step,
    read_shipped_weights,
)

CHGNET_ROW_COUNT = 20
MP_ROW_COUNT = 300
NEIGHBOUR_COUNT = 12
ACCURACY_HEADER = [
    "structures",
    "rows",
    "unchanged",
    "median volume error",
    "mean volume error",
    "median distance error, Å",
    "ms each",
]


def load_wbm_pairs(data_directory):
    """Return the unrelaxed and the DFT-relaxed structures of `wbm_relaxed_972` in `wbm_test`."""
    initial, relaxed = (
        load_dataset(data_directory, name).set_index("source_id")["structure"]
        for name in ("wbm_test", "wbm_relaxed_972")
    )
    ids = relaxed.index.intersection(initial.index)
    return list(initial[ids]), list(relaxed[ids])


def compute_neighbour_distances(atoms):
    """Return the mean distance to the 1st, 2nd… neighbour, for each element.

    Unlike the positions, these can be compared between cells in different settings.
    """
    cutoff = 2.2 * (atoms.get_volume() / len(atoms)) ** (1 / 3)
    indices, distances = neighbor_list("id", atoms, cutoff)
    padded = (
        np.append(distances[indices == i], [cutoff] * NEIGHBOUR_COUNT) for i in range(len(atoms))
    )
    nearest = np.array([np.sort(row)[:NEIGHBOUR_COUNT] for row in padded])
    return np.array([nearest[atoms.numbers == z].mean(axis=0) for z in np.unique(atoms.numbers)])


def format_errors(structures, references):
    volume_errors, distance_errors = [], []
    for atoms, reference in zip(structures, references, strict=True):
        ratio = atoms.get_volume() / len(atoms) / (reference.get_volume() / len(reference))
        volume_errors.append(abs(ratio - 1))
        differences = compute_neighbour_distances(atoms) - compute_neighbour_distances(reference)
        distance_errors.append(abs(differences).mean())
    return (
        f"{np.median(volume_errors):.2%}",
        f"{np.mean(volume_errors):.2%}",
        f"{np.median(distance_errors):.3f}",
    )


def measure_relaxer(name, relaxer, structures, references):
    results = []
    relaxer.relax_structures(structures[:1])  # loads the kernels
    clear_cache()
    seconds = measure_cpu_seconds(lambda: results.append(relaxer.relax_structures(structures)))
    errors = format_errors(results[0].structures, references)
    milliseconds = f"{1e3 * seconds / len(structures):.1f}"
    return name, len(structures), len(results[0].reasons), *errors, milliseconds


def report_accuracy(data_directory):
    initial, relaxed = load_wbm_pairs(data_directory)
    crystals = list(
        load_dataset(data_directory, "matbench_mp_gap_fold0")["structure"][:MP_ROW_COUNT]
    )
    relaxer = StructureRelaxer()
    rows = [
        ("WBM candidates, as given", len(initial), "", *format_errors(initial, relaxed), ""),
        measure_relaxer("WBM candidates, relaxed by the network", relaxer, initial, relaxed),
        measure_relaxer("WBM, starting from DFT's geometry", relaxer, relaxed, relaxed),
        measure_relaxer("Materials Project, starting from DFT's", relaxer, crystals, crystals),
    ]
    print_table(ACCURACY_HEADER, rows)
    header = ["structures", "correction: 10%", "50%", "90%", "median displacement, Å", "mean steps"]
    rows = []
    for name, structures in ("WBM candidates", initial), ("WBM", relaxed), ("MP", crystals):
        result = relaxer.relax_structures(structures)
        sizes = [
            *np.nanquantile(result.corrections, [0.1, 0.5, 0.9]),
            np.nanmedian(result.displacements),
        ]
        rows.append((name, *(f"{size:.3f}" for size in sizes), f"{result.step_counts.mean():.1f}"))
    print_table(header, rows)


def report_energies(data_directory):
    """Print the errors of the ready formation energy, which was not trained on WBM."""
    initial, relaxed = load_wbm_pairs(data_directory)
    labels = np.array([atoms.info["e_form_eV_atom"] for atoms in relaxed])
    relaxer, model = StructureRelaxer(), ready_model("formation_energy")
    rows = []
    for name, structures in ("WBM candidates", initial), ("WBM in DFT's geometry", relaxed):
        inputs = structures, relaxer.relax_structures(structures).structures
        errors = [abs(model.assess(X)["prediction"] - labels).mean() for X in inputs]
        rows.append((name, len(labels), *(f"{error:.3f}" for error in errors)))
    print_table(["structures", "rows", "MAE as given, eV/atom", "after the relaxer"], rows)


def report_scaling(data_directory):
    """Print the time for supercells of a distorted salt, which all take the same steps."""
    cell = bulk("NaCl", "rocksalt", a=5.5, cubic=True)
    cell.rattle(0.1, seed=0)
    relaxer, rows = StructureRelaxer(), []
    relaxer.transform([cell])
    for size in 1, 2, 4, 7, 10:
        clear_cache()
        seconds = measure_cpu_seconds(relaxer.transform, [cell.repeat(size)])
        rows.append(
            (f"{8 * size**3:,}", f"{1e3 * seconds:.1f}", f"{1e6 * seconds / (8 * size**3):.0f}")
        )
    print_table(["atoms", "ms", "µs an atom"], rows)


def report_chgnet(data_directory):
    from chgnet.model import CHGNetCalculator

    initial, relaxed = (part[:CHGNET_ROW_COUNT] for part in load_wbm_pairs(data_directory))
    relaxers = {
        "the network": StructureRelaxer(),
        "CHGNet": StructureRelaxer(CHGNetCalculator(use_device="cpu"), fmax=0.05, on_error="nan"),
    }
    print_table(
        ACCURACY_HEADER, (measure_relaxer(*pair, initial, relaxed) for pair in relaxers.items())
    )


def report_pytorch(data_directory):
    """Check that the training code and the package predict the same step."""
    import torch

    from tools.relaxer_model import QUADRUPOLE_BASIS, Crystals, RelaxationNetwork, find_edges

    weights = decode_weights(read_shipped_weights())
    network = RelaxationNetwork(np.zeros((len(weights["radii"]), 1)), weights["radii"])
    network.import_arrays(weights)
    differences = []
    for atoms in load_wbm_pairs(data_directory)[0]:
        geometry = to_validated_geometry(atoms)
        spacing = compute_atomic_spacing(geometry.cell, geometry.occupancies)
        step = predict_step(weights, geometry.numbers, build_relaxation_graph(geometry, spacing))
        crystals = Crystals(
            torch.tensor(atoms.numbers),
            torch.tensor(atoms.get_scaled_positions()).float(),
            torch.tensor(atoms.cell.array[None]).float(),
            torch.tensor([len(atoms)]),
            torch.zeros(len(atoms), dtype=torch.long),
        )
        output = network(crystals, find_edges(crystals, network.quadrupole_basis), torch.zeros(1))
        displacements, strains, log_spacings = (value.detach().numpy() for value in output)
        differences.append(
            [
                abs(step.displacements - displacements).max(),
                abs(step.strain - np.tensordot(strains[0], QUADRUPOLE_BASIS, 1)).max(),
                abs(np.log(step.spacing) - log_spacings[0]),
            ]
        )
    largest = np.max(differences, axis=0)
    header = ["largest difference: displacement", "strain", "log spacing"]
    print_table(header, [[f"{value:.0e}" for value in largest]])
    if largest.max() > 1e-4:
        raise SystemExit("The NumPy and PyTorch networks differ by more than 1e-4.")


PARTS = {
    "accuracy": report_accuracy,
    "energies": report_energies,
    "scaling": report_scaling,
    "chgnet": report_chgnet,
    "pytorch": report_pytorch,
}

if __name__ == "__main__":
    arguments = build_argument_parser(__doc__, PARTS).parse_args()
    with threadpool_limits(1):
        for part in arguments.parts:
            PARTS[part](arguments.data)
