"""Templates and static files."""

import asyncio
import hashlib
import mimetypes
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from urllib.parse import urlencode

import jinja2
from aiohttp import hdrs, web

from common.clock import Clock
from scheduler.fleet.checkers import Fleet
from scheduler.live_config import LiveConfig
from scheduler.web.api.endpoint import found
from scheduler.web.auth.actions import MESSAGE
from scheduler.web.auth.middleware import REFRESH_HEADER, csrf_field
from scheduler.web.auth.roles import CALLER
from scheduler.web.pages import drawings, formats

_FOLDER = Path(__file__).parent.parent


def see_other(location: str) -> web.Response:
    return web.Response(status=303, headers={hdrs.LOCATION: location})


def is_refresh(request: web.Request) -> bool:
    """Whether an open page is asking for its live parts, which must not read History."""
    return REFRESH_HEADER in request.headers


class Assets:
    def __init__(self) -> None:
        self._files = {path.name: path.read_bytes() for path in sorted((_FOLDER / "static").rglob("*.*"))}
        self._version = hashlib.sha256(b"".join(self._files.values())).hexdigest()[:10]

    def url(self, name: str) -> str:
        return f"/static/{name}?v={self._version}"

    async def serve(self, request: web.Request) -> web.Response:
        name = request.match_info["name"]
        return web.Response(
            body=found(self._files.get(name), "file"),
            content_type=mimetypes.guess_type(name)[0],
            charset="utf-8",
            headers={"Cache-Control": "public, max-age=31536000, immutable"},
        )


@cache
def _templates() -> jinja2.Environment:
    """One for the process, so that a scheduler which leads again compiles nothing again."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= formats.FILTERS | {"bar": drawings.bar}
    templates.globals |= {"formats": formats, "drawings": drawings}
    return templates


class Renderer:
    """Renders off the event loop, on one thread so that the loop does not queue for the GIL."""

    def __init__(self, assets: Assets, config: LiveConfig, fleet: Fleet, clock: Clock) -> None:
        self._config = config
        self._fleet = fleet
        self._clock = clock
        self._thread = ThreadPoolExecutor(1, "render")
        self._templates = _templates()
        self._templates.globals["asset"] = assets.url

    def prepare(self, *templates: str) -> None:
        """Compile these now, and not while somebody waits for them."""
        for template in templates:
            self._templates.get_template(template)

    def close(self) -> None:
        self._thread.shutdown()

    async def text(self, template: str, **values: object) -> bytes:
        """Render a template with only these values."""
        return await asyncio.get_running_loop().run_in_executor(
            self._thread,
            lambda: self._templates.get_template(template).render(values).encode(errors="replace"),
        )

    async def bare(self, template: str, status: int = 200, **values: object) -> web.Response:
        body = await self.text(template, **values)
        return web.Response(body=body, status=status, content_type="text/html", charset="utf-8")

    async def page(
        self, request: web.Request, template: str, status: int = 200, **values: object
    ) -> web.Response:
        """Render a page for someone who is logged in."""
        fleet = self._fleet

        def link(**changes: object) -> str:
            """This page with a changed query. Any other change goes back to the first page."""
            query = {**request.query, "page": None, **changes}
            given = urlencode({name: value for name, value in query.items() if value}, errors="replace")
            return request.rel_url.raw_path + (f"?{given}" if given else "")

        return await self.bare(
            template,
            status,
            link=link,
            user=request[CALLER],
            csrf=csrf_field(request),
            action_message=request.get(MESSAGE, ""),
            refresh=is_refresh(request),
            now=self._clock(),
            config_problem=self._config.problem,
            simulated={r for r in fleet.regions if any(checker.simulated for checker in fleet.checkers(r))},
            **values,
        )
