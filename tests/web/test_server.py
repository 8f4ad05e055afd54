import gzip
import io
import json
import re
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import ase.io
import httpx
import pandas as pd
import psutil
import pytest
from ase.build import molecule

from rosa_sklearn import explain, load_model, save_model
from rosa_sklearn.cli import main
from rosa_sklearn.web import _pool, _worker
from tests.models.samples import make_table
from tests.web.samples import (
    MISSING_ATOMS_CIF,
    RADON,
    SERVE_COMMAND,
    WATER,
    XENON,
    loop_forever,
    wait_until,
)
from tools.make_fixtures import make_rock_salt


def post_upload(client, name, content, query="temperature_K=300", **options):
    return client.post(f"api/predict/{name}?{query}", content=content, **options)


def build_query(client, content, name="a.xyz", **inputs):
    """Upload a file, and return the request body that the page would send for its structures."""
    entries = client.post(f"api/page/read/{name}", content=content).json()["structures"]
    return {"structures": [entry["geometry"] for entry in entries], "inputs": inputs}


def get_error_detail(response, status):
    """Return the cause of a failure, which must have the documented form."""
    assert (response.status_code, list(response.json())) == (status, ["detail"])
    assert isinstance(response.json()["detail"], str)
    return response.json()["detail"]


def begin_request(server, path, body, length):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=30)
    head = f"POST /{path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: {length}\r\n\r\n"
    connection.sendall(head.encode() + body)
    return connection


def test_the_endpoint_agrees_with_the_library(client, titania, sample_directory):
    path = sample_directory / "particle.xyz"
    payload = post_upload(client, "=p0.5.xyz.gz", gzip.compress(path.read_bytes())).json()
    X = pd.DataFrame({"structure": [str(path)], "temperature_K": 300})
    assert list(payload) == ["file", "inputs", "results", "warnings", "structure", "csv"]
    [result] = payload["results"]
    assert result["prediction"] == pytest.approx(titania.model.predict(X)[0])
    low, high = titania.model.predict_interval(X)[0]
    assert result["interval"] == pytest.approx({"low": low, "high": high, "coverage": 0.9})
    assert (result["target"], payload["inputs"]) == ("energy_eV_atom", {"temperature_K": 300})
    assert len(payload["structure"]["atoms"]) == len(ase.io.read(path))
    [row] = pd.read_csv(io.StringIO(payload["csv"])).to_dict("records")
    assert (row["id"], row["energy_eV_atom"]) == ("'=p0.5", pytest.approx(result["prediction"]))


@pytest.mark.parametrize(
    ("name", "content", "status", "cause"),
    [
        (
            "a.cif",
            b"no crystal",
            422,
            "Cannot read a.cif: no structure was found.*Upload a file of",
        ),
        ("a.cif", b"", 422, "is empty"),
        ("a.cif.gz", b"not gzip", 422, "Cannot read a.cif.gz"),
        ("a.docx", WATER, 422, "does not identify a format"),
        ("a.xyz", WATER * 2, 422, "contains 2 structures"),
        ("a.xyz", b"2\n\nH 0 0 0\nH 0 0 0.1\n", 422, r"Cannot use a.xyz: atoms 0 \(H\) and 1"),
        ("a.xyz", b"301\n\n" + b"H 0 0 0\n" * 301, 422, "limit is 300.* --max-atoms 301"),
        ("a.xyz", b" " * 1_000_001, 413, "over 1 MB.* --max-megabytes"),
        ("a.xyz", iter([b" " * 600_000] * 2), 413, "over 1 MB"),
        ("a.xyz.gz", gzip.compress(b" " * 1_000_001), 422, "unpacks to over 1 MB.* --max-mega"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_invalid_file_is_rejected_with_its_cause(client, name, content, status, cause):
    assert re.search(cause, get_error_detail(post_upload(client, name, content), status))


@pytest.mark.parametrize("name", ["POSCAR", "NUL.vasp"])
def test_an_upload_is_identified_by_its_name(client, name):
    make_rock_salt("MgO", 4.2).write(text := io.StringIO(), format="vasp")
    [entry] = client.post(f"api/page/read/{name}", content=text.getvalue()).json()["structures"]
    assert entry["id"].lstrip("_") == name.removesuffix(".vasp")


def test_the_endpoint_names_the_server_option_for_missing_atoms(client):
    response = post_upload(client, "a.cif", MISSING_ATOMS_CIF)
    assert get_error_detail(response, 422).endswith("the server with --allow-missing-atoms.")


def test_invalid_inputs_are_named(client):
    for query in "", "temperature_K=30,5", "temperature_K=inf", "kelvin=300":
        assert "temperature_K" in get_error_detail(post_upload(client, "a.xyz", WATER, query), 422)


def test_cross_origin_requests_are_rejected(client):
    assert get_error_detail(
        post_upload(client, "a.xyz", WATER, headers={"sec-fetch-site": "cross-site"}), 403
    )
    assert "127.0.0.1" in get_error_detail(client.get("", headers={"host": "other.test"}), 400)
    page = client.get("", headers={"sec-fetch-site": "cross-site"})  # a link to it must work
    assert "default-src 'self'" in page.headers["content-security-policy"]


def test_every_failure_is_json(client, monkeypatch):
    for path in "docs", "__init__.py", "api/model/", "api/nothing":
        assert get_error_detail(client.get(path), 404)
    assert get_error_detail(client.get("api/predict/a.xyz"), 405)
    assert get_error_detail(
        post_upload(client, "a.xyz", WATER, headers={"rosa-fingerprint": "old"}), 409
    )
    assert "JSON" in get_error_detail(client.post("api/page/assess", content=WATER), 422)
    query = build_query(client, WATER, temperature_K=300)
    assert get_error_detail(client.post("api/page/explain/1", json=query), 404)
    assert "temperature_K" in get_error_detail(
        client.post("api/page/assess", json=query | {"inputs": {}}), 422
    )
    query["structures"][0]["numbers"].pop()
    assert "length" in get_error_detail(
        client.post("api/page/electronic-structure", json=query), 422
    )
    monkeypatch.setattr(_worker, "predict_upload", divmod)
    assert "TypeError" in get_error_detail(post_upload(client, "a.xyz", WATER), 500)


def test_several_models_and_targets_each_get_their_result(client, server, salts):
    server.start_serving(salts.pool)
    assert client.get("api/model").json()["targets"] == ["length", "volume", "state"]
    payload = post_upload(client, "a.xyz", WATER, "").json()
    length, volume, state = payload["results"]
    for result in length, volume:
        assert result["interval"] == {"low": 0, "high": None, "coverage": 0.9}
        assert (result["familiar"], "is a molecule" in result["reason"]) == (False, True)
    assert (volume["model"], volume["target"], state["model"]) == ("size", "volume", "phase")
    assert (state["prediction"], state["probabilities"]) == ("=gas", {"=gas": 1, "solid": 0})
    assert pd.read_csv(io.StringIO(payload["csv"]))["state"].tolist() == ["'=gas"]


def test_the_explanation_is_that_of_the_requested_output(client, server, salts, tmp_path):
    server.start_serving(salts.pool)
    (atoms := make_rock_salt("MgO", 4.33)).write(path := tmp_path / "a.traj")
    query = build_query(client, path.read_bytes(), path.name)
    expected = explain(salts.size.target_models_["volume"], atoms)
    payload = client.post("api/page/explain/1", json=query).json()
    values = {group["code"]: group["value"] for group in payload["groups"]}
    assert values == pytest.approx(expected.to_dict())
    assert payload["prediction"] == pytest.approx(salts.size.predict([atoms])[0, 1])
    assert "no training rows" in get_error_detail(
        client.post("api/page/explain/2", json=query), 422
    )


def test_rows_keep_their_order_when_one_is_invalid(client, titania, monkeypatch):
    monkeypatch.setattr(titania.pool, "worker_count", 2)  # so that the rows are split into batches
    molecules = [molecule(name) for name in ("C6H6", "NH3", "H2O", "CO2", "CH4")]
    ase.io.write(text := io.StringIO(), molecules, "extxyz")
    content = text.getvalue() + "2\n\nH 0 0 0\nH 0 0 0.1\n"
    *valid, invalid = client.post("api/page/read/set.xyz", content=content).json()["structures"]
    assert (invalid["id"], "overlap" in invalid["problem"]) == ("set@5", True)
    query = {"structures": [row["geometry"] for row in valid], "inputs": {"temperature_K": 5}}
    rows = client.post("api/page/assess", json=query).json()["rows"]
    expected = titania.model.assess(make_table(molecules, temperature_K=5))["prediction"]
    assert [row["results"][0]["prediction"] for row in rows] == pytest.approx(list(expected))


def test_unfinished_uploads_fill_the_queue_until_they_time_out(
    client, server, titania, monkeypatch
):
    path = "api/predict/a.xyz?temperature_K=1"
    with ExitStack() as stack:
        for _ in range(8):
            stack.enter_context(begin_request(server, path, b"3", 100))
        assert "busy" in get_error_detail(post_upload(client, "a.xyz", WATER), 503)
    wait_until(lambda: post_upload(client, "a.xyz", WATER).status_code == 200)

    monkeypatch.setattr(titania.pool, "settings", titania.pool.settings._replace(timeout=0.1))
    with begin_request(server, path, b"3", 100) as connection:
        assert b" 408 " in connection.recv(100)


def test_disconnecting_frees_the_queue_and_the_worker(client, server, lock_file, monkeypatch):
    monkeypatch.setattr(_pool, "_GRACE_PERIOD", 0)
    body = json.dumps(build_query(client, XENON, temperature_K=1)).encode()
    with ExitStack() as stack:
        for _ in range(8):
            stack.enter_context(begin_request(server, "api/page/assess", body, len(body)))
        wait_until(lock_file.exists)
        assert client.get("api/model").json()["target"] == "energy_eV_atom"
    wait_until(lambda: post_upload(client, "a.xyz", WATER, timeout=60).status_code == 200)
    assert lock_file.exists()


def test_a_worker_crash_fails_one_row_and_keeps_the_models(client, server, salts, lock_file):
    server.start_serving(salts.pool)
    original_content = salts.model_paths["phase"].read_bytes()
    salts.model_paths["phase"].write_text("replaced")
    failed, water = client.post("api/page/assess", json=build_query(client, RADON + WATER)).json()[
        "rows"
    ]
    salts.model_paths["phase"].write_bytes(original_content)
    assert "The worker died" in failed["problem"]
    assert water["results"][2]["prediction"] == "=gas"


def test_the_time_limit_names_its_option(client, titania, monkeypatch):
    monkeypatch.setattr(_worker, "predict_upload", loop_forever)
    monkeypatch.setattr(titania.pool, "settings", titania.pool.settings._replace(timeout=1))
    assert "--time-limit" in get_error_detail(post_upload(client, "a.xyz", WATER), 504)


def test_a_stopping_server_responds_with_503(client, server, lock_file):
    query = build_query(client, XENON, temperature_K=1)
    with ThreadPoolExecutor() as threads:
        response = threads.submit(client.post, "api/page/assess", json=query)
        wait_until(lock_file.exists)
        server.stop_serving()
        assert "stopping" in get_error_detail(response.result(), 503)


def list_workers(process):
    with suppress(psutil.NoSuchProcess):  # libraries run short programs while they load
        return [child for child in process.children() if "spawn_main" in str(child.cmdline())]
    return []


def test_the_command_names_models_by_file_and_outlives_its_worker(titania, tmp_path, monkeypatch):
    (temporary_directory := tmp_path / "temporary_directory").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary_directory))
    command = [
        *SERVE_COMMAND,
        titania.model_path,
        shutil.copy(titania.model_path, tmp_path / "new.model"),
        "--port",
        "0",
    ]
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = next(line for line in process.stderr if line.startswith(("Serving", "Error")))
            url = re.search(r"energy, new at (\S+)", line)[1]
            with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
                assert client.base_url.host == "127.0.0.1"
                assert get_error_detail(client.get("", headers={"host": "other.test"}), 400)
                wait_until(lambda: list_workers(process))[0].kill()
                # An upload that comes before the death is noticed is lost with the worker.
                responses = [post_upload(client, "a.xyz", WATER) for _ in range(2)]
        finally:
            process.terminate()
    assert [response.status_code for response in responses] in ([500, 200], [200, 200])
    columns = pd.read_csv(io.StringIO(responses[1].json()["csv"])).columns
    assert {"energy_energy_eV_atom", "new_energy_eV_atom", "temperature_K"} < set(columns)
    assert not list(temporary_directory.rglob("*.model"))


def test_the_command_rejects_invalid_model_files(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    (path := tmp_path / "a.model").write_text("no model")
    (other := tmp_path / "a.other").touch()
    for files, cause in ([path], f"{path} is not a"), ([path, other], "both be called a"):
        with pytest.raises(SystemExit):
            main(["serve", *map(str, files), "--port", "0"])
        assert cause in capsys.readouterr().err


def test_a_large_models_server_stops_while_its_worker_is_starting(salts, tmp_path):
    crystals = [
        make_rock_salt("MgO", 4.2),
        make_rock_salt("MgO", 4.3),
    ] * 500  # exceeds a pipe's buffer
    model = load_model(salts.model_paths["phase"]).fit(crystals, [0, 1] * 500)
    save_model(model, tmp_path / "large.model")
    command = [*SERVE_COMMAND, tmp_path / "large.model", "--port", "0"]
    with psutil.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: list_workers(process))
            for target in [process, *process.children()]:  # as a job scheduler does
                with suppress(psutil.NoSuchProcess):
                    target.terminate()
            process.wait(30)
        finally:
            if process.is_running():
                process.kill()
