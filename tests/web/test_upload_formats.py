import io
from zipfile import ZIP_DEFLATED, ZipFile

import pytest

from rosa_sklearn import read_structures
from tests.cli.samples import collect_format_files
from tests.web.samples import WATER


@pytest.fixture(autouse=True)
def _serve_salts(server, salts):
    server.start_serving(salts.pool)


def create_zip(members):
    with ZipFile(buffer := io.BytesIO(), "w", ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def test_every_format_gives_the_predictions_of_the_library(client, salts, tmp_path):
    paths = collect_format_files(tmp_path)
    entries = []
    for path in paths:
        response = client.post(f"api/page/read/{path.name}", content=path.read_bytes())
        assert response.is_success, response.text
        entries += response.json()["structures"]
    request = {"structures": [entry["geometry"] for entry in entries], "inputs": {}}
    rows = client.post("api/page/assess", json=request).json()["rows"]
    expected = salts.size.assess(read_structures(paths)["structure"])["length", "prediction"]
    assert [row["results"][0]["prediction"] for row in rows] == pytest.approx(list(expected))


def test_an_unreadable_member_gets_a_separate_row(client):
    content = create_zip({"water.xyz": WATER, "broken.cif": "no crystal"})
    water, broken = client.post("api/page/read/set.zip", content=content).json()["structures"]
    assert water["formula"] == "H2O"
    assert broken["problem"].startswith("Cannot read set.zip/broken.cif: ")


def test_the_size_limit_covers_all_members_of_an_archive(client):
    content = create_zip({f"{index}.xyz": WATER + b" " * 400_000 for index in range(3)})
    response = client.post("api/page/read/set.zip", content=content)
    assert "set.zip unpacks to over 1 MB" in response.json()["detail"]
