"""The manual's code and the examples run, and its reference pages are current."""

import re
import runpy
import sys
from pathlib import Path
from textwrap import dedent

import matplotlib.pyplot as plt
import pytest

import rosa_sklearn
from tools import make_columns_page

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^( *)```python *\n(.*?)^\1```", re.MULTILINE | re.DOTALL)


def extract_python_blocks(page):
    """Each block, padded so that a traceback gives its line in the page."""
    text = page.read_text(encoding="utf-8")
    return [
        "\n" * text.count("\n", 0, block.start(2)) + dedent(block[2])
        for block in BLOCK.finditer(text)
    ]


def run_page(page):
    namespace = {"__name__": "__main__"}
    for block in extract_python_blocks(page):
        exec(compile(block, str(page), "exec"), namespace)


PAGES = [
    page for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")] if extract_python_blocks(page)
]


@pytest.fixture(autouse=True)
def _empty_folder_and_no_windows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    yield
    plt.close("all")


def create_page_case(page):
    needs_matminer = re.search(r"(from|import) matminer", "".join(extract_python_blocks(page)))
    return pytest.param(page, id=page.name, marks=[pytest.mark.matminer] if needs_matminer else [])


@pytest.mark.parametrize("page", [create_page_case(page) for page in sorted(PAGES)])
def test_page_runs(page):
    run_page(page)


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example_runs_and_shows_something(script, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [str(script)])
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out or any(tmp_path.iterdir())


def test_a_broken_block_fails_at_its_line(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```python\nx = 0\n```\n```py\nskipped\n```\n- a\n  ```python\n  1 / x\n  ```\n"
    )
    with pytest.raises(ZeroDivisionError) as failure:
        run_page(page)
    assert failure.traceback[-1].lineno + 1 == 9


def test_columns_page_is_current():
    is_current = (
        make_columns_page.PAGE.read_text(encoding="utf-8") == make_columns_page.build_page_text()
    )
    assert is_current, "Run: python -m tools.make_columns_page"


def test_api_page_lists_every_public_name():
    text = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert set(re.findall(r":: rosa_sklearn\.(\w+)$", text, re.M)) == set(rosa_sklearn.__all__)
