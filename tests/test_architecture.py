"""The code keeps to the table of layers in docs/architecture.md."""

import ast
import re
from graphlib import TopologicalSorter
from importlib import import_module
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "rosa_sklearn"
PAGE = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
LAYERS = re.findall(r"^\| `(\w+)/` \|", PAGE, re.MULTILINE)
SHARED = [f"rosa_sklearn.{path.stem}" for path in PACKAGE.glob("_[a-z]*.py")]


MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def iter_imported_names(path):
    """Every dotted name that the file imports, inside functions and for type checkers too."""
    package = ".".join(path.parent.relative_to(ROOT).parts)
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def iter_layer_imports(layer):
    for path in (PACKAGE / layer).rglob("*.py"):
        yield from ((path.name, name) for name in iter_imported_names(path))


def find_imports_from(layer, *packages):
    prefixes = tuple(f"{package}." for package in packages)
    return {
        (file, name) for file, name in iter_layer_imports(layer) if f"{name}.".startswith(prefixes)
    }


def test_the_page_lists_every_layer():
    assert set(LAYERS) == {path.parent.name for path in PACKAGE.glob("*/__init__.py")}


@pytest.mark.parametrize("layer", LAYERS[1:])
def test_imports_point_down(layer):
    allowed = [f"rosa_sklearn.{name}" for name in LAYERS[LAYERS.index(layer) :]] + SHARED
    assert find_imports_from(layer, "rosa_sklearn") == find_imports_from(layer, *allowed)


@pytest.mark.parametrize("layer", LAYERS)
def test_other_layers_import_only_what_a_layer_lists(layer):
    package = f"rosa_sklearn.{layer}"
    listed = {package} | {f"{package}.{name}" for name in import_module(package).__all__}
    used = {
        pair for other in LAYERS if other != layer for pair in find_imports_from(other, package)
    }
    assert not {(file, name) for file, name in used if name not in listed}


def test_no_imports_form_a_circle():
    graph = {
        module: {
            name if name in MODULES else name.rpartition(".")[0]
            for name in iter_imported_names(path)
        }
        for module, path in MODULES.items()
    }
    assert set(TopologicalSorter(graph).static_order()) >= set(MODULES)  # or CycleError names it


@pytest.mark.parametrize("layer", ["ensemble", "learners"])
def test_the_learning_knows_nothing_of_structures(layer):
    allowed = [f"rosa_sklearn.{name}" for name in ("ensemble", "learners", "graphs")]
    own = find_imports_from(layer, *allowed, *SHARED)
    assert find_imports_from(layer, "rosa_sklearn", "ase", "pymatgen") == own != set()


@pytest.mark.parametrize("layer", ["electronic", "structures"])
def test_the_physics_knows_nothing_of_scikit_learn(layer):
    assert not find_imports_from(layer, "sklearn")
