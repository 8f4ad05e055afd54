import io
import re
import sys
from math import inf

import pytest

from rosa_sklearn import load_model, ready_models, save_model
from rosa_sklearn.cli import main
from rosa_sklearn.cli._tables import format_prediction
from tests.cli.samples import parse_csv
from tools.make_fixtures import make_rock_salt


@pytest.fixture
def run_in_terminal(run_command, monkeypatch):
    """Run a command as on a terminal of 80 columns; return its lines without their styles."""

    def run_in_terminal(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(sys.stdout, "isatty", lambda: True)
            patch.setenv("COLUMNS", "80")
            status, output, _ = run_command(*arguments)
        lines = re.sub(r"\x1b\[[\d;]*m", "", output).splitlines()
        assert (status, max(map(len, lines)) <= 80) == (0, True)
        return lines

    return run_in_terminal


@pytest.mark.parametrize(
    ("prediction", "bounds", "expected"),
    [
        (4.456789, (4.0123, 4.9012), ("4.46", "4.01 to 4.90")),
        (163.2111, (141.9, 187.7), ("163", "142 to 188")),
        (-3.0612345, (-3.1, -3.02), ("-3.061", "-3.100 to -3.020")),
        (-0.0001, (-0.5, 0.5), ("0.00", "-0.50 to 0.50")),
        (-91234.56789, (-91234.6, -91234.5), ("-91234.568", "-91234.600 to -91234.500")),
        (3.14159e-9, (2e-9, 5e-9), ("3.1e-09", "2.0e-09 to 5.0e-09")),
        (1.23456e12, (1.1e12, 1.4e12), ("1.23e+12", "1.10e+12 to 1.40e+12")),
        (4.456789, (0.0, inf), ("4.457", "0 to ∞")),
        (0.0, (-inf, inf), ("0.000", "-∞ to ∞")),
        (4.456789, (), ("4.457", "")),
    ],
)
def test_the_digits_follow_the_interval(prediction, bounds, expected):
    fields = {"prediction": prediction, **dict(zip(["low", "high"], bounds, strict=False))}
    assert format_prediction(fields) == expected


def test_a_class_has_its_probability():
    fields = {"prediction": False, "probability_False": 0.874, "probability_True": 0.126}
    assert format_prediction(fields) == ("False", "p = 0.87")


def test_ready_models_give_one_line_each_with_the_values_of_the_csv(run_in_terminal, run_command):
    command = "predict band_gap is_metal cifs/s05.cif"
    header, _, gap, metal = run_in_terminal(command)
    [row] = parse_csv(run_command(command)[1]).to_dict("records")
    assert header.split() == ["id", "property", "prediction", "90%", "interval", "verdict"]
    match = re.fullmatch(r"s05 +band_gap \(eV\) +(\S+) +(\S+) to (\S+) +✓ familiar *", gap)
    expected = [row[f"band_gap_eV{suffix}"] for suffix in ("", "_low", "_high")]
    assert list(map(float, match.groups())) == pytest.approx(expected, abs=0.05)
    assert metal.split()[:3] == ["is_metal", "False", "p"]


def test_users_text_is_neither_markup_nor_control_codes(run_in_terminal, size_model):
    save_model(load_model(size_model), "a.model", target="[bold]a[/]")
    make_rock_salt("CaO", 4.8).write(name := "[red]:smile:\x1b[2J.vasp", format="vasp")
    header, _, line = run_in_terminal("predict a.model --set T=300", name)
    assert header.split()[:3] == ["id", "T", "[bold]a[/]"]
    assert line.split()[:2] == [r"[red]:smile:\x1b[2J", "300"]
    assert "! unfamiliar" in line


def test_the_ready_models_are_a_table_or_csv(run_in_terminal, run_command, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")  # must not turn a pipe into a terminal
    cards = ready_models()
    assert parse_csv(run_command("models")[1])["name"].tolist() == cards.index.tolist()
    text = " ".join(" ".join(run_in_terminal("models")).split())
    assert f"band_gap {cards.loc['band_gap', 'error']:.3g} eV" in text
    assert "A PBE gap is not a measured one" in text


@pytest.mark.usefixtures("run_command")
def test_the_output_is_utf8_under_another_locale(size_model, monkeypatch):
    make_rock_salt("NiO", 4.17).write("α-NiO.cif")
    streams = {name: io.TextIOWrapper(io.BytesIO(), "cp1252") for name in ("stdout", "stderr")}
    with monkeypatch.context() as patch:
        for name, stream in streams.items():
            patch.setattr(sys, name, stream)
        with pytest.raises(SystemExit, match="0"):
            main(["predict", str(size_model), "α-NiO.cif", "--set", "T=300"])
    output, errors = (stream.detach().getvalue().decode("utf-8") for stream in streams.values())
    assert parse_csv(output)["id"].tolist() == ["α-NiO"]
    assert re.search(r"Warning: α-NiO \(α-NiO\.cif\) is unfamiliar\. .*no Ni", errors)
