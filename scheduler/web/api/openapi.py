"""The OpenAPI document, from the endpoints' own annotations and docstrings."""

import inspect
from collections.abc import AsyncIterator, Sequence
from types import GenericAlias, NoneType
from typing import get_args, get_origin

import msgspec

from common.model.results import Json
from scheduler.web.api.endpoint import ApiEndpoint
from scheduler.web.api.paging import PAGE_HEADERS, PagedList
from scheduler.web.auth.actions import AGE_HEADER, KEY_HEADER, MAX_KEY

_BEARER = {"type": "http", "scheme": "bearer", "description": "A named token, or DASHBOARD_TOKEN"}
_IDEMPOTENCY: list[Json] = [
    {
        "name": KEY_HEADER,
        "in": "header",
        "description": "A repeat with the same key gets the first answer, and does nothing.",
        "schema": {"type": "string", "minLength": 1, "maxLength": MAX_KEY},
    },
    {
        "name": AGE_HEADER,
        "in": "header",
        "description": "On a retry, the seconds since the first attempt. 409 if that may be forgotten.",
        "schema": {"type": "integer", "minimum": 0},
    },
]


class Error(msgspec.Struct):
    error: str


def document(endpoints: Sequence[ApiEndpoint]) -> Json:
    # All at once, so that two types with one name get distinct components.
    types = [
        Error,
        *(_payload(kind) for e in endpoints for name, kind in e.types.items() if name != "caller"),
    ]
    schemas, components = msgspec.json.schema_components(types, ref_template="#/components/schemas/{name}")
    schema_of = dict(zip(types, schemas, strict=True))
    paths: Json = {}
    for endpoint in endpoints:
        paths.setdefault(endpoint.path, {})[endpoint.method.lower()] = _operation(
            endpoint, schema_of, components
        )
    return {
        "openapi": "3.1.0",
        "info": {"title": "farcheck", "version": "1", "description": "Times are epoch milliseconds."},
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": {"dashboardToken": _BEARER}},
    }


def _payload(kind: object) -> object:
    if get_origin(kind) is PagedList:
        return GenericAlias(list, get_args(kind))
    return get_args(kind)[0] if get_origin(kind) is AsyncIterator else kind


def _operation(endpoint: ApiEndpoint, schema_of: dict[object, Json], components: Json) -> Json:
    def content(kind: object, media: str = "application/json") -> Json:
        media = "text/event-stream" if get_origin(kind) is AsyncIterator else media
        return {"content": {media: {"schema": schema_of[_payload(kind)]}}}

    types = endpoint.types
    summary, _, details = (inspect.getdoc(endpoint.function) or "").partition("\n\n")
    success: Json = (
        {"204": {"description": "Done"}}
        if types["return"] is NoneType
        else {"200": {"description": "Done", **content(types["return"], endpoint.media_type)}}
    )
    if get_origin(types["return"]) is PagedList:
        success["200"]["headers"] = {name: {"schema": {"type": "integer"}} for name in PAGE_HEADERS}
    parameters: list[Json] = []
    if "id" in types:
        parameters.append({"name": "id", "in": "path", "required": True, "schema": schema_of[str]})
    if "query" in types:
        query = components[schema_of[types["query"]]["$ref"].rpartition("/")[2]]
        parameters += (
            {"name": name, "in": "query", "required": name in query["required"], "schema": schema}
            for name, schema in query["properties"].items()
        )
    if endpoint.method != "GET":
        parameters += _IDEMPOTENCY
    operation = {
        "operationId": endpoint.function.__name__,
        "summary": summary,
        "description": details,
        "security": [] if endpoint.access == "public" else [{"dashboardToken": [endpoint.access]}],
        "parameters": parameters,
        "responses": {**success, "default": {"description": "Refused or failed", **content(Error)}},
    }
    if "body" in types:
        operation["requestBody"] = {"required": True, **content(types["body"])}
    return operation
