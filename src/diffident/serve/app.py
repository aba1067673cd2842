"""The routes, and their OpenAPI schema."""

import logging
import sqlite3

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import JsonValue
from pydantic_core import from_json, to_json

from diffident import __version__
from diffident.serve.access import HEALTH, Guard
from diffident.serve.rows import BadRequest, Row
from diffident.serve.service import Service

MOST_ROWS = 10_000  # in a request
_QUICK_BYTES = 10_000  # for less, a thread would cost as much as the answer
_LABEL: Row = {
    "type": "object",
    "properties": {"id": {"type": "string"}, "label": {"type": ["string", "number", "boolean", "null"]}},
    "required": ["id", "label"],
}
_JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", type(None): "null"}


def make_app(service: Service, token: str | None, most_bytes: int) -> FastAPI:
    # The pages that show the schema load their scripts from the internet.
    app = FastAPI(title="diffident", version=__version__, docs_url=None, redoc_url=None)
    app.add_middleware(Guard, token=token, most_bytes=most_bytes)
    app.add_exception_handler(ValueError, _refuse)
    app.add_exception_handler(sqlite3.Error, _apologise)
    limits: dict[int | str, dict[str, JsonValue]] = {
        413: {"description": f"Over {most_bytes:,} bytes, or over {MOST_ROWS:,} rows"},
        422: {"description": "`detail` says what is wrong, and where"},
    }
    answers = limits | {200: {"description": "A decision for each row", **_list_of("rows", _decision_schema(service))}}

    @app.post("/predict", responses=answers, openapi_extra={"requestBody": _list_of("rows", service.reader.schema())})
    async def predict(request: Request) -> Response:
        """Decide on each row. Use an answer only if `accept` is true."""
        rows = _entries(body := await request.body(), "rows")
        if len(rows) > MOST_ROWS:
            raise HTTPException(413, f"A request may have {MOST_ROWS:,} rows, and this has {len(rows):,}. Split it.")
        if not rows:
            return _response({"rows": []})
        answered = service.answer(rows) if len(body) < _QUICK_BYTES else await run_in_threadpool(service.answer, rows)
        return _response({"rows": service.record(answered)})

    @app.post("/labels", responses=limits, openapi_extra={"requestBody": _list_of("labels", _LABEL)})
    async def labels(request: Request) -> Response:
        """Give the true answers for earlier decisions. A later label replaces an earlier one, and null withdraws it."""
        _check_has_log(service)
        return _response(service.add_labels(_entries(await request.body(), "labels")))

    @app.post("/labels/file", responses=limits, openapi_extra={"requestBody": {"content": {"*/*": {}}}})
    async def labels_file(request: Request) -> Response:
        """The same, from a table that `diffident label` wrote and someone has filled in."""
        _check_has_log(service)
        return _response(service.add_labels(await run_in_threadpool(service.labels_in, await request.body())))

    @app.get(HEALTH)
    async def health() -> dict[str, str]:
        """`model` is the start of the SHA-256 of the model's file."""
        return {"status": "ok", "model": service.model}

    return app


def _entries(body: bytes, key: str) -> list[JsonValue]:
    try:
        parsed = from_json(body)
    except ValueError as error:
        raise BadRequest(f"The body is not valid JSON: {error}.") from None
    if not (isinstance(parsed, dict) and isinstance(entries := parsed.get(key), list)):
        raise BadRequest(f'The body should be {{"{key}": [...]}}.', key)
    return entries


def _check_has_log(service: Service) -> None:
    if service.log is None:
        raise HTTPException(404, "This server keeps no log to add labels to. Start it with --log FILE.")


def _response(content: object, status: int = 200) -> Response:
    return Response(to_json(content, inf_nan_mode="null"), status, media_type="application/json")


async def _refuse(request: Request, error: Exception) -> Response:
    """In the form of FastAPI's own refusals, which clients know."""
    path = error.path if isinstance(error, BadRequest) else ()
    return _response({"detail": [{"loc": ["body", *path], "msg": str(error), "type": "value_error"}]}, 422)


async def _apologise(request: Request, error: Exception) -> Response:
    logging.getLogger("diffident").error(message := f"The log cannot be written, so nothing was stored: {error}.")
    return _response({"detail": message}, 503)


def _list_of(key: str, entry: Row) -> Row:
    schema: Row = {"type": "object", "properties": {key: {"type": "array", "items": entry}}, "required": [key]}
    return {"content": {"application/json": {"schema": schema}}}


def _decision_schema(service: Service) -> Row:
    example = {"id": "", **service.answer(service.reader.made_up(1)).outputs[0]}
    example |= {"spot_check": False} if service.log else {}
    fields: Row = {name: {"type": _JSON_TYPES.get(type(cell), "array")} for name, cell in example.items()}
    return {"type": "object", "properties": fields, "required": list(fields)}
