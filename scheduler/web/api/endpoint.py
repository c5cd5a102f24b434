"""Turns an annotated function into a route.

A function may take `id` from the path, a struct called `query`, a struct called `body`, and `caller`.
It returns what is sent as JSON, None for no content, or an async iterator for server-sent events.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, TypeVar, get_type_hints

import msgspec
from aiohttp import web

from common.errors import BadInput
from common.web import json_response
from scheduler.web.api.paging import PagedList
from scheduler.web.auth.roles import CALLER, Access, route
from scheduler.web.query import refuse_other_parameters, take_parameters

T = TypeVar("T")

KEEP_ALIVE_SECONDS = 15
Milliseconds = Annotated[int, msgspec.Meta(ge=0, le=2**47)]
"""A time or a duration in a request."""


class Input(msgspec.Struct, rename="camel", forbid_unknown_fields=True, kw_only=True):
    pass


def read_query(request: web.Request, kind: type[T]) -> T:
    """Take the struct's fields from the query string. An empty one has its default."""
    return convert(take_parameters(request, getattr(kind, "__struct_encode_fields__", ())), kind, "query")


def convert(fields: Mapping[str, object], kind: type[T], what: str) -> T:
    try:
        return msgspec.convert(fields, kind, strict=False)
    except ValueError as error:
        is_time = str(error).endswith(("got `str` - at `$.from`", "got `str` - at `$.to`"))
        hint = "; give a time in epoch milliseconds" if is_time else ""
        raise BadInput(f"invalid {what}: {error}{hint}") from None


def found(value: T | None, what: str) -> T:
    if value is None:
        raise web.HTTPNotFound(text=f"there is no such {what}")
    return value


@dataclass(frozen=True)
class ApiEndpoint:
    method: str
    path: str
    access: Access
    function: Callable[..., Awaitable[object]]
    media_type: str = "application/json"
    """With any other, the function returns the text to send."""

    @cached_property
    def types(self) -> dict[str, Any]:
        return get_type_hints(self.function, include_extras=True)

    def route(self) -> web.RouteDef:
        # aiohttp's own pattern for a segment leaves out braces, which an id may hold.
        path = self.path.replace("{id}", "{id:[^/]+}")
        options = {"allow_head": False} if self.method == "GET" else {}
        return route(self.method, path, self.access, self.handle, **options)

    async def handle(self, request: web.Request) -> web.StreamResponse:
        arguments: dict[str, object] = dict(request.match_info)
        if "caller" in self.types:
            arguments["caller"] = request[CALLER]
        if "query" in self.types:
            arguments["query"] = read_query(request, self.types["query"])
        refuse_other_parameters(request)
        if "body" in self.types:
            try:
                arguments["body"] = msgspec.json.decode(await request.read(), type=self.types["body"])
            except (ValueError, RecursionError) as error:
                raise BadInput(f"invalid body: {error}") from None
        if CALLER in request:
            request[CALLER].require("viewer")  # The token may have been revoked while the body arrived.
        result = await self.function(**arguments)
        if isinstance(result, AsyncIterator):
            return await _stream_events(request, result)
        if self.media_type != "application/json":
            return web.Response(text=str(result), content_type=self.media_type)
        response = web.Response(status=204) if result is None else json_response(result)
        if isinstance(result, PagedList):
            response.headers.update(result.headers())
        return response


async def _stream_events(request: web.Request, events: AsyncIterator[object]) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"})
    coming = asyncio.ensure_future(anext(events, None))
    revoked = asyncio.ensure_future(request[CALLER].revoked.wait())
    try:
        with suppress(ConnectionError):
            await response.prepare(request)
            while True:
                await asyncio.wait(
                    [coming, revoked], timeout=KEEP_ALIVE_SECONDS, return_when=asyncio.FIRST_COMPLETED
                )
                if revoked.done():
                    break
                if not coming.done():
                    # Only a write finds out that the client has gone.
                    await response.write(b": waiting\n\n")
                elif (event := coming.result()) is None:
                    break
                else:
                    await response.write(b"data: %s\n\n" % msgspec.json.encode(event))
                    coming = asyncio.ensure_future(anext(events, None))
    finally:
        coming.cancel()
        revoked.cancel()
    return response
