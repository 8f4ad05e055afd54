"""The command line's arguments. Implementations are imported lazily, so that --help is fast."""

import atexit
import gc
import io
import os
import sys
import warnings
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from rosa_sklearn.cli._messages import print_diagnostic

_EXIT_ROWS_SKIPPED = 3  # 1 is an error, and 2 a usage error

app = typer.Typer(
    help="Featurize crystals, sheets and molecules, train models on them, and use those models.",
    epilog="Exit status: 0 done; 1 failed; 2 usage error; 3 done, with some structures skipped.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


class Preset(StrEnum):
    default = "default"
    paper = "paper"


class Form(StrEnum):
    plain = "plain"
    log = "log"
    residual = "residual"


class StructureFormat(StrEnum):
    cif = "cif"
    vasp = "vasp"
    extxyz = "extxyz"


def _get_default_cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "rosa-sklearn")


def _validate_jobs(jobs: int) -> int:
    if not jobs:
        raise typer.BadParameter("give the number of processes, or -1 for every core.")
    return jobs


def _validate_coverage(coverage: float) -> float:
    if not 0 < coverage < 1:
        raise typer.BadParameter("give a fraction between 0 and 1, such as 0.9.")
    return coverage


Sources = Annotated[
    list[Path], Argument(help="Structure files, archives, tables, directories or glob patterns.")
]
_MODEL_HELP = "A ready model's name, 'all' for each of those, or a file from 'train' or save_model."
Labels = Annotated[Path | None, Option(help="A CSV table with a column of ids or file names.")]
IdColumn = Annotated[str | None, Option(help="That column's name, if it cannot be inferred.")]
PresetOption = Annotated[
    Preset, Option(help="The default descriptors and model, or the published ones.")
]
Coverage = Annotated[
    float,
    Option(
        callback=_validate_coverage,
        help="The fraction of true values that intervals should contain.",
    ),
]
Jobs = Annotated[
    int, Option("--jobs", "-j", callback=_validate_jobs, help="Worker processes; -1 is every core.")
]
Cache = Annotated[
    Path | None,
    Option(
        envvar="ROSA_SKLEARN_CACHE",
        show_default="~/.cache/rosa-sklearn",
        help="The directory that caches descriptors, so that an interrupted run can resume.",
    ),
]
MissingAtoms = Annotated[
    bool,
    Option(
        "--allow-missing-atoms",
        help="Accept a file that declares atoms, such as hydrogens, for which it has no position.",
    ),
]
Progress = Annotated[
    bool | None,
    Option("--progress/--no-progress", show_default="on a terminal", help="Show progress bars."),
]


def _build_run_options(jobs: int, cache: Path | None, progress: bool | None) -> dict:
    verbose = sys.stderr.isatty() if progress is None else progress
    return {
        "n_jobs": jobs,
        "memory": cache or _get_default_cache_directory(),
        "verbose": int(verbose),
    }


def _exit_if_skipped(skipped_count: int) -> None:
    if skipped_count:
        print_diagnostic(
            f"Skipped {skipped_count:,} of the files or structures; each is named above."
        )
        raise typer.Exit(_EXIT_ROWS_SKIPPED)


@app.command()
def featurize(
    sources: Sources,
    output: Annotated[Path, Option("--output", "-o", help="A .csv or .parquet file to write.")],
    labels: Labels = None,
    id_column: IdColumn = None,
    allow_missing_atoms: MissingAtoms = False,
    preset: PresetOption = Preset.default,
    jobs: Jobs = 1,
    cache: Cache = None,
    progress: Progress = None,
) -> None:
    """Write a table of descriptors, a row for each structure.

    Example: rosa-sklearn featurize cifs/ --output features.parquet
    """
    from rosa_sklearn.cli._context import CommandContext
    from rosa_sklearn.cli._featurization import featurize_files

    run_options = _build_run_options(jobs, cache, progress)
    context = CommandContext(sources, labels, id_column, allow_missing_atoms, output, run_options)
    featurize_files(context, preset.value)
    _exit_if_skipped(context.skipped_count)


@app.command()
def train(
    sources: Sources,
    targets: Annotated[
        list[str],
        Option("--target", help="The label to learn: numbers or classes. Repeat it for several."),
    ],
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
    labels: Labels = None,
    id_column: IdColumn = None,
    allow_missing_atoms: MissingAtoms = False,
    inputs: Annotated[
        list[str] | None,
        Option("--input", help="A numeric label to use as an input, such as a temperature."),
    ] = None,
    group: Annotated[
        str | None, Option(help="A label whose equal rows are always held out together.")
    ] = None,
    classes: Annotated[
        bool, Option("--classes", help="The target's numbers are class labels.")
    ] = False,
    sites: Annotated[
        bool,
        Option(
            "--sites",
            help="The target belongs to single atoms: it is a per-atom column of the files, "
            "or a label 'site' gives each structure's atom.",
        ),
    ] = False,
    extensive: Annotated[
        bool | None,
        Option(
            "--extensive/--intensive",
            show_default="inferred",
            help="Whether the target grows with the atoms, as a total energy does.",
        ),
    ] = None,
    minimum: Annotated[float | None, Option(help="The lowest possible value; 0 for a gap.")] = None,
    maximum: Annotated[float | None, Option(help="The highest possible value.")] = None,
    form: Annotated[
        Form | None, Option(show_default="inferred", help="The form in which to learn the target.")
    ] = None,
    preset: PresetOption = Preset.default,
    network: Annotated[
        bool, Option(help="Let a graph network join the model, if it lowers the error.")
    ] = True,
    seed: Annotated[int, Option(min=0, help="Seeds the folds and the fits.")] = 0,
    jobs: Jobs = 1,
    cache: Cache = None,
    progress: Progress = None,
) -> None:
    """Train a model, report its held-out error, and save it.

    Example: rosa-sklearn train cifs/ --labels labels.csv --target gap --output gap.model
    """
    from rosa_sklearn.cli._context import CommandContext
    from rosa_sklearn.cli._training import TrainingOptions, train_on_files

    run_options = _build_run_options(jobs, cache, progress)
    context = CommandContext(sources, labels, id_column, allow_missing_atoms, output, run_options)
    options = TrainingOptions(
        targets=list(dict.fromkeys(targets)),
        inputs=list(dict.fromkeys(inputs or [])),
        group=group,
        classes=classes,
        extensive=extensive,
        bounds=(minimum, maximum),
        form=form.value if form else None,
        preset=preset.value,
        seed=seed,
        sites=sites,
        network=network,
    )
    train_on_files(context, options)
    _exit_if_skipped(context.skipped_count)


@app.command()
def predict(
    model: Annotated[Path, Argument(help=f"{_MODEL_HELP} More models may follow it.")],
    sources: Sources,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            show_default="standard output",
            help="A .csv or .parquet file to write.",
        ),
    ] = None,
    assignments: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="An extra input's value, for every structure."),
    ] = None,
    labels: Labels = None,
    id_column: IdColumn = None,
    allow_missing_atoms: MissingAtoms = False,
    coverage: Coverage = 0.9,
    jobs: Jobs = 1,
    cache: Cache = None,
    progress: Progress = None,
) -> None:
    """Predict with ready or saved models, with intervals and verdicts.

    Example: rosa-sklearn predict band_gap bulk_modulus cifs/ --output out.csv
    """
    from rosa_sklearn.cli._context import CommandContext
    from rosa_sklearn.cli._models import split_arguments
    from rosa_sklearn.cli._prediction import predict_files

    models, sources = split_arguments(model, sources)
    run_options = _build_run_options(jobs, cache, progress)
    context = CommandContext(sources, labels, id_column, allow_missing_atoms, output, run_options)
    predict_files(context, models, assignments or [], coverage)
    _exit_if_skipped(context.skipped_count)


@app.command()
def relax(
    sources: Sources,
    output: Annotated[Path, Option("--output", "-o", help="The directory to write to.")],
    file_format: Annotated[
        StructureFormat, Option("--format", help="The format of the written structures.")
    ] = StructureFormat.cif,
    labels: Labels = None,
    id_column: IdColumn = None,
    allow_missing_atoms: MissingAtoms = False,
    jobs: Jobs = 1,
    cache: Cache = None,
    progress: Progress = None,
) -> None:
    """Relax crystals with the pretrained network, and write a file for each.

    Example: rosa-sklearn relax candidates/ --output relaxed/
    """
    from rosa_sklearn.cli._context import CommandContext
    from rosa_sklearn.cli._relaxation import relax_files

    run_options = _build_run_options(jobs, cache, progress)
    context = CommandContext(sources, labels, id_column, allow_missing_atoms, output, run_options)
    relax_files(context, output, file_format.value)
    _exit_if_skipped(context.skipped_count)


@app.command("models")
def list_models() -> None:
    """List the ready models, with their data and their errors."""
    from rosa_sklearn.cli._models import list_ready_models

    list_ready_models()


@app.command()
def serve(
    models: Annotated[list[Path] | None, Argument(help=_MODEL_HELP, show_default="all")] = None,
    host: Annotated[
        str, Option(help="The address to listen on. The default accepts only local connections.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    coverage: Coverage = 0.9,
    max_atoms: Annotated[int, Option(min=1, help="The largest structure to accept.")] = 1000,
    max_megabytes: Annotated[int, Option(min=1, help="The largest upload to accept.")] = 5,
    time_limit: Annotated[int, Option(min=1, help="Seconds allowed for one structure.")] = 300,
    jobs: Jobs = 1,
    allow_missing_atoms: MissingAtoms = False,
) -> None:
    """Serve ready or saved models as a web page and a JSON endpoint.

    Example: rosa-sklearn serve band_gap my.model
    """
    from rosa_sklearn.cli._models import resolve_model_files
    from rosa_sklearn.web import Settings, serve_models

    settings = Settings(
        coverage, max_atoms, max_megabytes * 10**6, time_limit, jobs, allow_missing_atoms
    )
    serve_models(resolve_model_files(models or []), host, port, settings, print_diagnostic)


def main(arguments: list[str] | None = None) -> None:
    """Run a command. Each warning or error is one line on standard error."""
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):  # the locale's encoding may lack a file's name
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    # The garbage collector would spend a third of a short command on the libraries' objects.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print_diagnostic(f"Warning: {message}")
        try:
            app(arguments, prog_name="rosa-sklearn")
        except MemoryError:  # outside any one structure's calculation, which names its size
            print_diagnostic("Error: out of memory. Use fewer --jobs, or give fewer files at once.")
            sys.exit(1)
        except (ValueError, OSError, ImportError, RuntimeError) as error:
            print_diagnostic(f"Error: {str(error) or type(error).__name__}")
            sys.exit(1)
