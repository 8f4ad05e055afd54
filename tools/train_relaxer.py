"""Train the network of `StructureRelaxer`, on a GPU if there is one.

    python -m tools.prepare_relaxer_data DATA_DIRECTORY relaxer_data.npz
    python -m tools.train_relaxer relaxer_data.npz OUTPUT_DIRECTORY --compile

Then copy `relaxer.npz` from the output directory to `rosa_sklearn/pretrained/`. An interrupted run
resumes from its checkpoint when the command is repeated.

The network needs no forces or energies: it learns to return a distorted crystal to its relaxed
geometry. Each crystal keeps a current geometry, and advances by one stage whenever it is sampled:

1. It starts at the relaxed geometry, where the network should predict no change. Sometimes
   its elements are substituted instead, and the network's step, which is not trained on, becomes
   the distortion. That imitates how candidates are generated.
2. A random distortion is added, or a real pair's unrelaxed geometry is taken.
3. The network takes steps from its own earlier outputs, as it does in use, until a random restart.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tools.relaxer_model import (
    Crystals,
    Edges,
    RelaxationNetwork,
    Step,
    apply_step,
    compute_determinants,
    expand_ranges,
    find_edges,
    invert_cells,
    limit_norms,
    multiply_rows,
)

LEARNING_RATE, WEIGHT_DECAY, WARMUP_FRACTION = 4e-3, 0.05, 0.02
RESTART_PROBABILITY, SUBSTITUTION_PROBABILITY, REAL_PAIR_PROBABILITY = 0.6, 0.3, 0.6
IN_PROGRESS_PRIORITY = 50  # in sampling, so that even a short run reaches the later stages
LOSS_WEIGHTS = 1.0, 2.0, 2.0  # of the errors in position (Å), strain and log volume
MAX_PAIR_DISPLACEMENT, MAX_PAIR_STRAIN = 0.8, 0.5  # beyond these, a pair changed its structure type
MIN_CRYSTALS_PER_ELEMENT = 10
CHECKPOINT_COUNT = 6
MAX_STEP_SECONDS = 2.0
VALIDATION_STEPS = 0, 1, 2, 3, 5, 10


class Dataset:
    """The relaxed geometries, the real pairs' initial ones, and the current ones, on the device."""

    def __init__(self, arrays: dict[str, np.ndarray], max_atoms: int, device: str) -> None:
        def to_tensor(name: str, dtype: type) -> Tensor:
            return torch.tensor(arrays[name].astype(dtype), device=device)

        self.numbers, self.atom_counts = to_tensor("numbers", int), to_tensor("atom_counts", int)
        self.first_atoms = self.atom_counts.cumsum(0) - self.atom_counts
        self.is_pair, self.is_validation = (
            to_tensor("is_pair", bool),
            to_tensor("is_validation", bool),
        )
        relaxed = (
            to_tensor("relaxed_fractions", np.float32) / 2**16,
            to_tensor("relaxed_cells", np.float32),
        )
        self.geometries = {
            name: tuple(array.clone() for array in relaxed)
            for name in ("relaxed", "initial", "current")
        }
        fractions, cells = self.geometries["initial"]
        is_pair_atom = self.is_pair.repeat_interleave(self.atom_counts)
        fractions[is_pair_atom] = to_tensor("initial_fractions", np.float32) / 2**16
        cells[self.is_pair] = to_tensor("initial_cells", np.float32)
        self.is_restarted = torch.ones_like(self.is_pair)
        # Small cells cost less, and are the usual candidates.
        self.sampling_weights = (
            self.atom_counts**-0.7 * (1 - 0.6 * self.is_pair) * ~self.is_validation
        )
        self.sampling_weights *= self.atom_counts <= max_atoms

        crystal_index = torch.repeat_interleave(self.atom_counts)
        contains = torch.zeros(len(self.is_pair), len(arrays["radii"]), device=device)
        contains[crystal_index, self.numbers] = 1
        crystal_counts = contains[~self.is_validation].sum(0)
        self.is_supported = crystal_counts >= MIN_CRYSTALS_PER_ELEMENT
        # Elements with close Mendeleev numbers are chemically similar.
        mendeleev_numbers = to_tensor("mendeleev_numbers", np.float32)
        similarity = (-(mendeleev_numbers[:, None] - mendeleev_numbers).abs() / 5).exp()
        self.substitution_weights = similarity * crystal_counts.sqrt()

    def get_crystals(self, rows: Tensor, geometry: str) -> tuple[Crystals, Tensor]:
        """Return a batch, and the indices of its atoms in the data set."""
        counts = self.atom_counts[rows]
        batch_index, offsets = expand_ranges(counts)
        atoms = self.first_atoms[rows][batch_index] + offsets
        fractions, cells = self.geometries[geometry]
        return Crystals(
            self.numbers[atoms], fractions[atoms], cells[rows], counts, batch_index
        ), atoms

    def substitute_elements(self, crystals: Crystals, is_substituted: Tensor) -> Crystals:
        """Replace about 60% of the elements of the selected crystals by similar ones."""
        shape, device = (len(crystals.cells), len(self.is_supported)), is_substituted.device
        substitutes = torch.multinomial(self.substitution_weights, shape[0], replacement=True).T
        is_replaced = (torch.rand(shape, device=device) < 0.6) & is_substituted[:, None]
        index = crystals.batch_index, crystals.numbers
        return crystals._replace(
            numbers=torch.where(is_replaced[index], substitutes[index], crystals.numbers)
        )


def select_geometries(condition: Tensor, if_true: Crystals, if_false: Crystals) -> Crystals:
    atom_condition = condition[if_true.batch_index, None]
    return if_true._replace(
        fractions=torch.where(atom_condition, if_true.fractions, if_false.fractions),
        cells=torch.where(condition[:, None, None], if_true.cells, if_false.cells),
    )


def sample_distortion(crystals: Crystals, edges: Edges) -> tuple[Tensor, Tensor]:
    """Return random displacements and strains, as in `Step`.

    They are sums over the edges of a random function of the two elements and the length, so they
    keep the crystal's symmetry. A quarter of the crystals also get noise that breaks it.
    """
    crystal_count, device = len(crystals.cells), crystals.cells.device

    def sample_normal(*shape: int) -> Tensor:
        return torch.randn(shape, device=device)

    phases = 10 * sample_normal(crystal_count, 128, 2)[crystals.batch_index, crystals.numbers]
    frequencies = 6 * sample_normal(crystal_count, 2)[crystals.batch_index[edges.receivers]]
    arguments = (
        phases[edges.receivers] + phases[edges.senders] + frequencies * edges.lengths[:, None]
    )
    f, g = (arguments.sin() * edges.envelope[:, None]).chunk(2, 1)
    terms = torch.cat([f * edges.harmonics[:, :3], g * edges.harmonics[:, 3:]], 1)
    sums = terms.new_zeros(len(crystals.numbers), 8).index_add(0, edges.receivers, terms)
    amplitudes = (0.7 * sample_normal(crystal_count, 2)).exp()
    noise = sample_normal(crystal_count, 1).abs() * (torch.rand_like(amplitudes[:, :1]) < 0.25)
    displacements = 0.045 * amplitudes[crystals.batch_index, :1] * sums[:, :3]
    displacements += 0.02 * noise[crystals.batch_index] * sample_normal(len(sums), 3)
    strains = 0.14 * amplitudes[:, 1:] * crystals.average_atoms(sums[:, 3:])
    strains += 0.025 * noise * sample_normal(crystal_count, 5)
    return limit_norms(displacements, 0.3), limit_norms(strains, 0.35)


def compute_errors(crystals: Crystals, relaxed: Crystals) -> Tensor:
    """Return each crystal's mean position error in Å, its strain error and its log volume error."""
    differences = crystals.fractions - relaxed.fractions
    vectors = multiply_rows(differences - differences.round(), relaxed.cells[relaxed.batch_index])
    vectors = vectors - relaxed.average_atoms(vectors)[relaxed.batch_index]
    distances = (vectors.square().sum(1, keepdim=True) + 1e-6).sqrt()
    deformations = multiply_rows(invert_cells(relaxed.cells), crystals.cells[:, None])
    log_volumes = compute_determinants(deformations).abs().log()
    metrics = multiply_rows(deformations, deformations.mT[:, None])
    metrics = metrics * (-2 / 3 * log_volumes).exp()[:, None, None]
    strains = (metrics - torch.eye(3, device=metrics.device)) / 2
    strain_norms = (strains.square().sum((1, 2)) + 1e-7).sqrt()
    return torch.stack([relaxed.average_atoms(distances)[:, 0], strain_norms, log_volumes.abs()], 1)


def compute_batch_loss(network: RelaxationNetwork, dataset: Dataset, batch_size: int) -> Tensor:
    """Take a step for a random batch, store the next geometries, and return the mean errors."""

    def sample_mask(probability: float) -> Tensor:
        return torch.rand(batch_size, device=rows.device) < probability

    priorities = torch.where(dataset.is_restarted, 1, IN_PROGRESS_PRIORITY)
    rows = torch.multinomial(priorities * dataset.sampling_weights, batch_size)
    (current, atoms), (relaxed, _), (initial, _) = (
        dataset.get_crystals(rows, geometry) for geometry in ("current", "relaxed", "initial")
    )
    is_restarted, is_pair, basis = (
        dataset.is_restarted[rows],
        dataset.is_pair[rows],
        network.quadrupole_basis,
    )
    is_substituted = is_restarted & sample_mask(SUBSTITUTION_PROBABILITY)
    current = select_geometries(is_restarted, relaxed, current)
    edges = find_edges(current, basis)
    step = network(dataset.substitute_elements(current, is_substituted), edges, is_pair)
    output = apply_step(current, step, basis)
    errors = compute_errors(output, relaxed)

    with torch.no_grad():
        displacements, strains = sample_distortion(current, edges)
        # One step covers only part of the relaxation after a substitution, so it is extrapolated.
        gains = (is_substituted * (1 + 1.5 * torch.rand(batch_size, device=rows.device)))[:, None]
        noise_gains = 1 - 0.6 * is_substituted[:, None]
        distortion = Step(
            gains[current.batch_index] * step.displacements
            + noise_gains[current.batch_index] * displacements,
            limit_norms(gains * step.strains + noise_gains * strains, 0.5),
            step.log_spacings,
        )
        position_errors, strain_errors, _ = compute_errors(initial, relaxed).unbind(1)
        is_near = (position_errors < MAX_PAIR_DISPLACEMENT) & (strain_errors < MAX_PAIR_STRAIN)
        is_real = is_pair & is_near & sample_mask(REAL_PAIR_PROBABILITY)
        distorted = select_geometries(is_real, initial, apply_step(current, distortion, basis))
        following = select_geometries(is_restarted, distorted, output)
        fractions, cells = dataset.geometries["current"]
        fractions[atoms], cells[rows] = following.fractions, following.cells
        dataset.is_restarted[rows] = ~is_restarted & sample_mask(RESTART_PROBABILITY)
    # The logarithm limits the influence of crystals that are in another basin.
    return (0.3 * (errors / 0.3).log1p() * ~is_substituted[:, None]).mean(0)


@torch.no_grad()
def print_validation_errors(network: RelaxationNetwork, dataset: Dataset, max_rows: int) -> None:
    """Print the errors on held-out chemical systems, by the number of steps."""
    basis, is_small = network.quadrupole_basis, dataset.atom_counts <= 20
    for name, mask in ("real pairs", dataset.is_pair), ("relaxed", ~dataset.is_pair & is_small):
        rows = (mask & dataset.is_validation).nonzero()[:max_rows, 0]
        crystals, relaxed = (dataset.get_crystals(rows, key)[0] for key in ("initial", "relaxed"))
        for step_count in range(max(VALIDATION_STEPS) + 1):
            if step_count in VALIDATION_STEPS:
                errors = compute_errors(crystals, relaxed).cpu().numpy()
                mean, median = errors.mean(0).round(4), np.median(errors, 0).round(4)
                print(f"  {name}, {step_count} steps: mean {mean}, median {median}")
            step = network(crystals, find_edges(crystals, basis), dataset.is_pair[rows])
            crystals = apply_step(crystals, step, basis)


def create_optimizers(network: RelaxationNetwork) -> list[torch.optim.Optimizer]:
    matrices, others = [], []
    for name, parameter in network.named_parameters():
        is_matrix = name.startswith("layers") and parameter.ndim == 2
        (matrices if is_matrix else others).append(parameter)
    return [
        torch.optim.Muon(matrices, weight_decay=WEIGHT_DECAY, adjust_lr_fn="match_rms_adamw"),
        torch.optim.Adam(others, betas=(0.9, 0.99), fused=True),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the output of tools.prepare_relaxer_data")
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--seconds", type=float, default=480, help="the length of the schedule")
    parser.add_argument("--batch-size", type=int, default=1024)
    parser.add_argument("--max-atoms", type=int, default=80, help="skip larger cells")
    parser.add_argument("--compile", action="store_true", help="compile the layers")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    torch.set_float32_matmul_precision("high")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    arrays = dict(np.load(arguments.data))
    dataset = Dataset(arrays, arguments.max_atoms, device)
    network = RelaxationNetwork(arrays["element_features"], arrays["radii"]).to(device)
    optimizers = create_optimizers(network)
    stateful = [network, *optimizers]

    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    checkpoint_path, progress, step_count = arguments.output_directory / "checkpoint.pt", 0.0, 0
    if checkpoint_path.exists():
        progress, step_count, states = torch.load(checkpoint_path, map_location=device)
        for item, state in zip(stateful, states, strict=True):
            item.load_state_dict(state)
        torch.manual_seed(step_count)
    if arguments.compile:
        for layer in network.layers:
            layer.compile(dynamic=True)
    loss_weights = torch.tensor(LOSS_WEIGHTS, device=device)

    while progress < 1:
        stop, errors = (int(progress * CHECKPOINT_COUNT) + 1) / CHECKPOINT_COUNT, []
        while progress < stop:
            start = time.perf_counter()
            rate = LEARNING_RATE * min((progress + 1e-4) / WARMUP_FRACTION, 1 - progress)
            batch_errors = compute_batch_loss(network, dataset, arguments.batch_size)
            (batch_errors @ loss_weights).backward()
            is_finite = torch.nn.utils.clip_grad_norm_(network.parameters(), 1).isfinite()
            if is_finite:
                for optimizer in optimizers:
                    optimizer.param_groups[0]["lr"] = rate
                    optimizer.step()
                errors.append(batch_errors.detach())
            else:  # a crystal has collapsed
                dataset.is_restarted[:] = True
            network.zero_grad()
            # The limit keeps compilation from using up the warm-up.
            progress += min(time.perf_counter() - start, MAX_STEP_SECONDS) / arguments.seconds
            step_count += 1

        temporary_path = checkpoint_path.with_suffix(".tmp")
        torch.save([progress, step_count, [item.state_dict() for item in stateful]], temporary_path)
        temporary_path.replace(checkpoint_path)
        weights = network.export_arrays() | {"is_supported": dataset.is_supported.cpu().numpy()}
        np.savez_compressed(arguments.output_directory / "relaxer.npz", **weights)
        mean_errors = torch.stack(errors).mean(0).cpu().numpy().round(4)
        print(f"Step {step_count}: position, strain and volume losses {mean_errors}", flush=True)
        with torch.compiler.set_stance("force_eager"):
            print_validation_errors(network, dataset, 2 * arguments.batch_size)


if __name__ == "__main__":
    main()
