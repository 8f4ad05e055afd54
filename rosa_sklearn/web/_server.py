"""The HTTP server. Calculations run in worker processes, so that it stays responsive."""

import asyncio
import ntpath
import re
import signal
import socket
import sys
from collections.abc import Awaitable, Callable, Collection, Mapping
from functools import partial
from importlib.resources import files
from ipaddress import ip_address
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import uvicorn
from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field, FiniteFloat, ValidationError
from starlette.requests import ClientDisconnect

from rosa_sklearn.inference import parse_input_value
from rosa_sklearn.web import _worker
from rosa_sklearn.web._pool import WorkerPool, open_worker_pool
from rosa_sklearn.web._worker import GeometryPayload, Json, Settings

_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_HEADERS = {
    "Cache-Control": "no-cache",
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}
_INVALID_FILE_NAME_CHARACTERS = re.compile(r'[\x00-\x1f<>:"/\\|?*]')
_MAX_JSON_BYTES_PER_ATOM = 200


class StructureQuery(BaseModel):
    """A request from the page, with structures that `list_structures` returned."""

    structures: list[GeometryPayload] = Field(min_length=1)
    inputs: dict[str, FiniteFloat]


def serve_models(
    models: Mapping[str, Path],
    host: str,
    port: int,
    settings: Settings,
    log_message: Callable[[str], None],
) -> None:
    """Serve the model files under these names, until the process is stopped."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # so that temporary files are removed
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with (
        socket.create_server((host, port), family=family) as listener,
        open_worker_pool(models, settings) as pool,
    ):
        address, port = listener.getsockname()[:2]
        url_host = f"[{host}]" if ":" in host else host
        allowed_hosts = None
        if ip_address(address).is_loopback:  # checking the Host header prevents DNS rebinding
            allowed_hosts = {url_host.lower(), address, "localhost"}
        else:
            log_message(
                "Warning: there is no password. Anyone who can reach this address can use it."
            )
        app = create_app(pool, allowed_hosts)
        config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=1)
        log_message(f"Serving {', '.join(models)} at http://{url_host}:{port}/ (Ctrl-C stops)")
        uvicorn.Server(config).run([listener])


def create_app(pool: WorkerPool, allowed_hosts: Collection[str] | None = None) -> FastAPI:
    """Return the application. If `allowed_hosts` is given, the Host header must be one of them."""
    description, settings = pool.description, pool.settings
    input_names = [entry["name"] for entry in description["inputs"]]

    async def check_headers(request: Request) -> None:
        headers, fingerprint = request.headers, description["fingerprint"]
        host = re.sub(r":\d+$", "", headers.get("host", "")).lower()
        if allowed_hosts and host not in allowed_hosts:
            host_list = " or ".join(sorted(allowed_hosts))
            raise HTTPException(400, f"The Host header must be {host_list}.")
        is_cross_origin = headers.get("sec-fetch-site") in ("cross-site", "same-site")
        if is_cross_origin and request.method == "POST":
            raise HTTPException(403, "Pages of other sites may not use this server.")
        if headers.get("rosa-fingerprint", fingerprint) != fingerprint:
            raise HTTPException(409, "The server now has other models. Reload the page.")

    # FastAPI's documentation pages would load scripts from another host.
    app = FastAPI(openapi_url=None, redirect_slashes=False, dependencies=[Depends(check_headers)])
    app.add_exception_handler(Exception, _report_internal_error)

    async def handle_upload(
        request: Request, name: str, function: Callable, *arguments: Any
    ) -> Response:
        async def process_body(body: bytes) -> Json:
            with TemporaryDirectory(ignore_cleanup_errors=True) as directory:
                (path := Path(directory, _sanitize_file_name(name))).write_bytes(body)
                return await pool.run_job(function, path, name, *arguments)

        return await _handle_request(request, pool, settings.max_bytes, process_body)

    async def handle_query(
        request: Request, process_query: Callable[[StructureQuery], Awaitable[Json]]
    ) -> Response:
        async def process_body(body: bytes) -> Json:
            query = _parse_query(body)
            _check_input_names(list(query.inputs), input_names)
            return await process_query(query)

        max_atoms = settings.max_atoms * pool.worker_count
        max_bytes = settings.max_bytes + _MAX_JSON_BYTES_PER_ATOM * max_atoms
        return await _handle_request(request, pool, max_bytes, process_body)

    @app.get("/api/model")
    async def get_description() -> Response:
        return JSONResponse(description, headers=_HEADERS)

    @app.post("/api/predict/{name}")
    async def predict_upload(name: str, request: Request) -> Response:
        parameters = request.query_params
        _check_input_names([key for key, _ in parameters.multi_items()], input_names)
        try:
            input_values = {key: parse_input_value(key, parameters[key]) for key in input_names}
        except ValueError as error:
            raise HTTPException(422, str(error)) from error
        return await handle_upload(request, name, _worker.predict_upload, input_values)

    @app.post("/api/page/read/{name}")
    async def list_structures(name: str, request: Request) -> Response:
        is_requested = request.query_params.get("allow_missing_atoms") == "true"
        allow_missing_atoms = settings.allow_missing_atoms or is_requested
        return await handle_upload(request, name, _worker.list_structures, allow_missing_atoms)

    @app.post("/api/page/assess")
    async def assess_structures(request: Request) -> Response:
        return await handle_query(request, partial(_assess_in_parallel, pool))

    @app.post("/api/page/explain/{output_index}")
    async def explain_structure(output_index: str, request: Request) -> Response:
        if output_index not in map(str, range(len(description["outputs"]))):
            raise HTTPException(404, f"There is no output {output_index}.")
        run_job = partial(pool.run_job, _worker.explain_structure)
        return await handle_query(
            request, lambda query: run_job(query.structures[0], query.inputs, int(output_index))
        )

    @app.post("/api/page/electronic-structure")
    async def compute_electronic_structure(request: Request) -> Response:
        run_job = partial(pool.run_job, _worker.compute_electronic_structure)
        return await handle_query(request, lambda query: run_job(query.structures[0]))

    static_files = {file.name: file for file in files("rosa_sklearn.web.page").iterdir()}

    @app.get("/")
    @app.get("/{name}")
    async def get_static_file(request: Request) -> Response:
        name = request.path_params.get("name", "index.html")
        if name not in static_files or not (media_type := _MEDIA_TYPES.get(Path(name).suffix)):
            raise HTTPException(404)
        return Response(static_files[name].read_bytes(), media_type=media_type, headers=_HEADERS)

    return app


async def _handle_request(
    request: Request,
    pool: WorkerPool,
    max_bytes: int,
    process_body: Callable[[bytes], Awaitable[Json]],
) -> Response:
    """Queue the request from its first byte, and cancel its job if the client disconnects."""
    tasks: list[asyncio.Future] = []
    try:
        with pool.reserve_queue_slot():
            body = await _read_body(request, max_bytes, pool.settings)
            job = asyncio.ensure_future(process_body(body))
            # After the body, the only possible message is the client's disconnection.
            tasks += [job, asyncio.ensure_future(request.receive())]
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            if not job.done():
                raise ClientDisconnect
            return JSONResponse(job.result())
    except ClientDisconnect:
        raise HTTPException(400, "The client disconnected.") from None
    except asyncio.CancelledError:
        raise HTTPException(503, "The server is stopping. Try again after it restarts.") from None
    finally:
        for task in tasks:
            task.cancel()


async def _read_body(request: Request, max_bytes: int, settings: Settings) -> bytes:
    body = bytearray()
    try:
        async with asyncio.timeout(settings.timeout):
            async for chunk in request.stream():
                body += chunk
                if len(body) > max_bytes:
                    raise HTTPException(413, f"The upload is {_worker.format_size_limit(settings)}")
    except TimeoutError as error:
        cause = f"The upload took over {settings.timeout:g} s, the --time-limit. Send it again."
        raise HTTPException(408, cause) from error
    return bytes(body)


async def _assess_in_parallel(pool: WorkerPool, query: StructureQuery) -> Json:
    """Distribute the structures round-robin. A batch that fails is retried row by row."""

    async def assess_batch(batch: list[GeometryPayload]) -> list[Json]:
        try:
            return await pool.run_job(_worker.assess_structures, batch, query.inputs)
        except HTTPException as error:
            if len(batch) == 1:
                return [{"problem": error.detail}]
        return [row for structure in batch for row in await assess_batch([structure])]

    rows: list[Any] = list(query.structures)
    batch_count = min(pool.worker_count, len(rows))
    batches = [rows[offset::batch_count] for offset in range(batch_count)]
    for offset, results in enumerate(await asyncio.gather(*map(assess_batch, batches))):
        rows[offset::batch_count] = results
    return {"rows": rows}


def _parse_query(body: bytes) -> StructureQuery:
    try:
        return StructureQuery.model_validate_json(body)
    except ValidationError as error:
        first_error = error.errors()[0]
        location = ".".join(map(str, first_error["loc"])) or "The body"
        raise HTTPException(422, f"{location}: {first_error['msg']}.") from error


def _check_input_names(names: list[str], expected_names: list[str]) -> None:
    if sorted(names) != sorted(expected_names):
        expected = "no extra input"
        if expected_names:
            expected = f"one value of {' and of '.join(expected_names)}"
        raise HTTPException(422, f"Give {expected}. The request has {', '.join(names) or 'none'}.")


def _sanitize_file_name(name: str) -> str:
    """Prevent path traversal, but keep the name, which determines the format and the id."""
    safe_name = _INVALID_FILE_NAME_CHARACTERS.sub("_", name).encode()[-200:].decode(errors="ignore")
    is_reserved = not safe_name.strip(".") or ntpath.isreserved(safe_name)  # "..", or NUL
    return f"_{safe_name}" if is_reserved else safe_name


async def _report_internal_error(_: Request, error: Exception) -> Response:
    detail = f"The server failed with {type(error).__name__}. Its terminal has the details."
    return JSONResponse({"detail": detail}, 500)
