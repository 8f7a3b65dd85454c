"""The OpenAPI description of the server, with the served model's own columns and classes."""

from typing import Any

from hmr.serving.served import Served
from hmr_common import __version__, limits

Json = dict[str, Any]
_CELLS: dict[str, Json] = {
    "number": {
        "type": ["number", "string", "boolean", "null"],
        "description": "A number, or one written as text. A column of 0 and 1 also takes false and true.",
    },
    "date": {"type": ["string", "null"], "description": "A date, best as 2024-03-31."},
    "duration": {"type": ["string", "null"], "description": "A duration or a time of day, as P1DT12H or 08:30:00."},
    "text": {"type": ["string", "number", "boolean", "null"], "description": "A category."},
    "prose": {"type": ["string", "null"], "description": "Free text."},
    "image": {"type": "string", "contentEncoding": "base64", "description": "The bytes of an image file."},
}
_FAILURES = {
    401: "The token is missing or wrong.",
    403: "The request names another host.",
    408: "The body came too slowly.",
    413: "The request is too large.",
    422: "The rows do not fit the model. The message names the row, counted from 1, and the column.",
    503: "The server is too busy, or the answer took too long.",
}


def _object(**properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _list(items: Json) -> Json:
    return {"type": "array", "items": items}


def _json(description: str, schema: Json) -> Json:
    return {"description": description, "content": {"application/json": {"schema": schema}}}


def _failures(*statuses: int) -> Json:
    return {str(status): _json(_FAILURES[status], _object(detail={"type": "string"})) for status in statuses}


def _predict(served: Served, model: Json) -> Json:
    row = {"type": "object", "properties": {name: _CELLS[kind] for name, kind in served.form.fields.items()}}
    rows = _list(row | {"required": list(served.form.fields)}) | {"maxItems": limits.REQUEST_ROWS}
    request = _object(rows=rows) | {"additionalProperties": False, "examples": [{"rows": [served.example]}]}
    share = {"type": "number", "minimum": 0, "maximum": 1}
    classes = served.predictor.classes
    prediction = _object(
        label={"type": ["string", "null"], "description": "Null if it is withheld.", "examples": classes},
        score=share,
        party={"type": ["string", "null"]},
        probabilities={"type": "object", "additionalProperties": share},
    )
    answer = _object(model=model, notes=_list({"type": "string"}), predictions=_list(prediction))
    return {
        "operationId": "predict",
        "summary": "A prediction for each row, in order.",
        "requestBody": _json("Null is a missing cell. Other columns are passed over.", request) | {"required": True},
        "responses": {"200": _json("Read the notes.", answer)} | _failures(*_FAILURES),
    }


def describe(served: Served, has_token: bool) -> Json:
    model = _object(version={"type": "integer"}, digest={"type": "string"})
    health = {"200": _json("It is ready.", _object(status={"const": "ok"}, model=model))}
    metrics = {"200": {"description": "In Prometheus's format.", "content": {"text/plain": {}}}} | _failures(401, 403)
    described: Json = {
        "openapi": "3.1.0",
        "info": {"title": "HMR", "version": __version__},
        "paths": {
            "/predict": {"post": _predict(served, model)},
            "/healthz": {"get": {"operationId": "health", "security": [], "responses": health}},
            "/metrics": {"get": {"operationId": "metrics", "responses": metrics}},
        },
    }
    if has_token:
        described["components"] = {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}}
        described["security"] = [{"token": []}]
    return described
