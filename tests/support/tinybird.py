"""A stand-in for Tinybird's Events and Query APIs, built from the data source that we deploy.

SQL runs on chdb, which is imported at the first query, so a plain sink does not need it.
"""

import asyncio
import re
import time
import uuid
from collections import deque
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec
import orjson
from aiohttp import web

from common.clock import wall_clock

DATASOURCE = Path(__file__).parents[2] / "deploy/tinybird/datasources/farcheck_checks.datasource"
MAX_BODY = 10 * 1024 * 1024
MAX_SQL = 8 * 1024


class Request(NamedTuple):
    time: int
    """Epoch ms."""
    status: int
    path: str


class ReceivedRow(dict):
    """A row as it was sent, with `arrived` in epoch ms."""

    __slots__ = ("arrived",)


def columns():
    """Each column's (name, ClickHouse type, JSON key)."""
    return re.findall(r"^ +`(\w+)` (\S+) `json:\$\.(\w+)`", DATASOURCE.read_text(), re.MULTILINE)


def create_table(name):
    engine = dict(re.findall(r'^(ENGINE\w*) "(.*)"', DATASOURCE.read_text(), re.MULTILINE))
    return (
        f"CREATE TABLE {name} ({', '.join(f'`{column}` {kind}' for column, kind, _ in columns())}) "
        f"ENGINE = {engine['ENGINE']}({engine['ENGINE_VER']}) "
        f"PARTITION BY {engine['ENGINE_PARTITION_KEY']} ORDER BY ({engine['ENGINE_SORTING_KEY']})"
    )


def fits(schema):
    """A function that says whether a row fits these columns. Only a Nullable one may be absent."""
    fields = []
    for _, kind, key in schema:
        python = str
        if number := re.search(r"(U?)Int(\d+)", kind):
            top = 2 ** (min(int(number[2]) + bool(number[1]), 64) - 1)
            python = Annotated[int, msgspec.Meta(ge=0 if number[1] else -top, le=top - 1)]
        fields.append((key, python | None, None) if "Nullable" in kind else (key, python))
    shape = msgspec.defstruct("Shape", fields, kw_only=True)

    def check(row):
        try:
            msgspec.convert(row, shape)
        except msgspec.ValidationError:
            return False
        return True

    return check


class Tinybird:
    def __init__(self, port=0, *, rate_limit=100, query_rate_limit=10):
        self.append_token = "p.append-token"
        self.read_token = "p.read-token"
        self.datasource = DATASOURCE.stem
        self.rate_limit = rate_limit
        """Requests a second to `/v0/events`."""
        self.query_rate_limit = query_rate_limit
        self.fail_with = None
        """While set, every request is answered with this status."""
        self.rows = []
        """Repeats included."""
        self.quarantined = []
        self.requests = []
        self.queries = []
        self.url = ""
        self._port = port
        self._fits = fits(columns())
        self._admitted = {"/v0/events": deque(), "/v0/sql": deque()}
        self._chdb = None
        self._loaded = 0
        self._sql_lock = asyncio.Lock()

    async def start(self):
        app = web.Application(client_max_size=20 * MAX_BODY, middlewares=[self._gate])
        app.add_routes([web.post("/v0/events", self._events), web.route("*", "/v0/sql", self._sql)])
        self._runner = web.AppRunner(app, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self._port).start()
        self._port = self._runner.addresses[0][1]
        self.url = f"http://127.0.0.1:{self._port}"
        return self

    async def stop(self):
        await self._runner.cleanup()
        if self._chdb:
            self._chdb.query(f"DROP DATABASE {self._database} SYNC")
            self._chdb.close()
            self._chdb, self._loaded = None, 0

    async def __aenter__(self):
        return await self.start()

    async def __aexit__(self, *_):
        await self.stop()

    @web.middleware
    async def _gate(self, request, handler):
        if request.path not in self._admitted:
            return await handler(request)
        appending = request.path == "/v0/events"
        token, limit = (
            (self.append_token, self.rate_limit) if appending else (self.read_token, self.query_rate_limit)
        )
        admitted, now = self._admitted[request.path], time.monotonic()
        while admitted and admitted[0] <= now - 1:
            admitted.popleft()
        if self.fail_with:
            response = _error(self.fail_with, "the stand-in was told to fail")
        elif request.headers.get("Authorization") != f"Bearer {token}":
            response = _error(403, "invalid token, or not enough permissions")
        elif len(admitted) >= limit:
            response = _error(429, "too many requests")
        else:
            admitted.append(now)
            response = await handler(request)
        throttled = response.status == 429
        response.headers["X-RateLimit-Limit"] = str(limit)
        response.headers["X-RateLimit-Remaining"] = str(0 if throttled else max(0, limit - len(admitted)))
        response.headers["X-RateLimit-Reset"] = "1"
        if throttled:
            response.headers["Retry-After"] = "1"
        self.requests.append(Request(wall_clock(), response.status, request.path))
        return response

    async def _events(self, request):
        if "name" not in request.query:
            return _error(400, "the name parameter is missing")
        if request.query["name"] != self.datasource:
            return _error(403, "this token cannot append to that data source")
        try:
            body = await request.read()
        except web.HTTPRequestEntityTooLarge:
            return _error(413, "the request is too large")
        except web.RequestPayloadError:
            return _error(400, "the body is not what its Content-Encoding says")
        # The limit is applied after inflating, which is the stricter reading.
        if len(body) > MAX_BODY:
            return _error(413, "the request is too large")
        lines = [line for line in body.split(b"\n") if line.strip()]
        now = wall_clock()
        successful = sum(self._take(line, now) for line in lines)
        counts = {"successful_rows": successful, "quarantined_rows": len(lines) - successful}
        return web.json_response(counts, status=200 if request.query.get("wait") == "true" else 202)

    def _take(self, line, now):
        try:
            row = orjson.loads(line)
        except orjson.JSONDecodeError:
            row = None
        if not self._fits(row):
            self.quarantined.append(line)
            return False
        self.rows.append(ReceivedRow(row))
        self.rows[-1].arrived = now
        return True

    async def _sql(self, request):
        sql = request.query.get("q") or await request.text()
        self.queries.append(sql)
        if len(sql.encode()) > MAX_SQL:
            return _error(400, "the query is too long")
        if not re.match(r"\s*(SELECT|WITH)\b", sql, re.IGNORECASE):
            return _error(400, "only SELECT queries are supported")
        async with self._sql_lock:
            try:
                return web.Response(
                    body=await asyncio.to_thread(self._run, sql), content_type="application/json"
                )
            except RuntimeError as error:
                return _error(400, str(error))

    def _run(self, sql):
        if not self._chdb:
            import chdb

            self._chdb = chdb.connect(":memory:")
            self._database = f"tinybird_{uuid.uuid4().hex}"
            for statement in (
                f"CREATE DATABASE {self._database} ENGINE = Atomic",
                f"USE {self._database}",
                create_table(self.datasource),
                # Repeats stay until parts merge, which may be never: a query must cope with them.
                f"SYSTEM STOP MERGES {self.datasource}",
                "SET optimize_on_insert = 0, output_format_json_quote_64bit_integers = 1",
            ):
                self._chdb.query(statement)
        if fresh := self.rows[self._loaded :]:
            lines = b"\n".join(map(orjson.dumps, fresh)).decode()
            self._chdb.query(f"INSERT INTO {self.datasource} FORMAT JSONEachRow\n{lines}")
            self._loaded += len(fresh)
        return self._chdb.query(sql, "JSON" if sql.rstrip().endswith("FORMAT JSON") else "TSV").bytes()


def _error(status, message):
    return web.json_response({"error": message}, status=status)
