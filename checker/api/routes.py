"""The checker's HTTP API: openstatus's routes, the push route, and health and metrics."""

from aiohttp import web
from aiohttp.typedefs import Handler

from checker.api.openstatus import reply_for
from checker.region import is_fly_region, regions_asked_for
from checker.service import Checker
from common.clock import MINUTE, format_duration, iso
from common.errors import BadInput, Unavailable
from common.model.check import PING, CheckPolicy, caller_policy
from common.model.openstatus import read_request
from common.model.packs import Header
from common.model.results import Result
from common.model.spec import Spec
from common.ratelimit import RateLimit
from common.transports.base import PUSH_ATTEMPT_HEADER, PUSH_PATH, region_topics, topic_region
from common.transports.push import PushConsumer
from common.web import error_response, has_secret, json_response, metrics_response, readiness_response

MAX_BODY_BYTES = 1 << 20
MAX_OPEN_BYTES = 64 << 20
"""The cap on the memory of all requests that are waiting for their checks."""
REQUEST_OVERHEAD = 12_000
"""What an open request costs in memory beyond its body."""
MAX_AHEAD = 2 * MINUTE
ON_DEMAND_PER_SECOND = 50
ON_DEMAND_BURST = 200

_OPEN_PATHS = ("/health", "/ready")


class _Throttled(Exception):
    pass


class CheckerApi:
    def __init__(self, checker: Checker, *, secret: str, provider: str) -> None:
        if not secret:
            raise BadInput("CRON_SECRET is not set; a checker does not serve without it")
        self.push = PushConsumer(checker.reporter.scheduler.store)
        self.app = web.Application(middlewares=[self._admit], client_max_size=MAX_BODY_BYTES)
        self._checker = checker
        self._region = checker.settings.region
        self._secret = secret
        self._provider = provider
        self._on_demand = RateLimit(ON_DEMAND_PER_SECOND, ON_DEMAND_BURST, checker.clock)
        self._open_bytes = 0
        self.app.add_routes(
            [
                web.get("/health", self._health),
                web.get("/ready", self._ready),
                web.get("/metrics", self._metrics),
                web.post(PUSH_PATH, self._pushed),
                web.post("/checker", self._check),
                web.post("/checker/{kind:http|tcp|dns|icmp}", self._check),
                web.post("/ping/{region}", self._check),
                web.post("/{kind:tcp|dns|icmp}/{region}", self._check),
            ]
        )

    @web.middleware
    async def _admit(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path not in _OPEN_PATHS and not has_secret(request, self._secret):
            return error_response(401, "unauthorized: send `Authorization: Basic <CRON_SECRET>`")
        try:
            return await handler(request)
        except BadInput as error:
            return error_response(400, str(error))
        except web.RequestPayloadError:
            return error_response(400, "the body is cut short, or is not in its Content-Encoding")
        except ConnectionError:
            return error_response(400, "the connection closed before the body had arrived")
        except web.HTTPRequestEntityTooLarge:
            return error_response(413, f"the body is larger than the limit of {MAX_BODY_BYTES} bytes")
        except _Throttled:
            return _try_later(429, f"on-demand checks are limited to {ON_DEMAND_PER_SECOND} a second")
        except Unavailable as error:
            return _try_later(503, str(error))

    async def _health(self, request: web.Request) -> web.Response:
        return json_response({"message": "pong", "region": self._region, "provider": self._provider})

    async def _ready(self, request: web.Request) -> web.Response:
        return readiness_response(self._checker.problems())

    async def _metrics(self, request: web.Request) -> web.Response:
        from checker.api.metrics import checker_metrics

        return metrics_response(checker_metrics(self._checker, self._provider))

    async def _pushed(self, request: web.Request) -> web.Response:
        topic = request.query.get("topic", "")
        if topic not in region_topics(self._region):
            if not topic.startswith("checker-"):
                raise BadInput("the topic parameter must be checker-<region> or checker-<region>-30s")
            return self._elsewhere(request, topic_region(topic))
        retries = request.headers.get(PUSH_ATTEMPT_HEADER, "")[:9]
        attempt = 1 + (int(retries) if retries.isdecimal() else 0)
        if not await self.push.deliver(topic, await request.read(), attempt):
            raise Unavailable("the message was not finished here; send it again")
        return json_response({"message": "ok"})

    async def _check(self, request: web.Request) -> web.Response:
        named = request.match_info.get("region")
        wanted = [named] if named else regions_asked_for(request.headers)
        if wanted and self._region not in wanted:
            return self._elsewhere(request, wanted[0])
        body = await request.read()
        now = self._checker.clock()
        kind = request.match_info.get("kind", "http")
        header, spec = read_request(body, self._region, now, kind=kind, ad_hoc=bool(named))
        if header.cron_timestamp > now + MAX_AHEAD:
            ahead = format_duration(MAX_AHEAD)
            raise BadInput(f"cronTimestamp, in epoch ms, is over {ahead} after this checker's {iso(now)}")
        wants_data = bool(named) or request.query.get("data") == "true"
        size = len(body) + REQUEST_OVERHEAD
        if self._open_bytes + size > MAX_OPEN_BYTES:
            raise Unavailable("too many requests are waiting for their checks")
        self._open_bytes += size
        try:
            policy = PING if named and kind == "http" else caller_policy(header.trigger, stored=not named)
            result = await self._run(header, spec, policy)
            if wants_data and result.outcome == "missed":
                # Too late or repeated, so it stays out of history. The caller still wants a measurement.
                result = await self._run(header, spec, caller_policy("api", stored=False))
        finally:
            self._open_bytes -= size
        return _respond(result, wants_data=wants_data, ad_hoc=bool(named))

    async def _run(self, header: Header, spec: Spec, policy: CheckPolicy) -> Result:
        if policy.on_demand and not self._on_demand.allow():
            raise _Throttled
        result = await self._checker.pipeline.check(header, spec, policy)
        if policy.on_demand and result.outcome == "missed":
            raise Unavailable(result.problem)
        return result

    def _elsewhere(self, request: web.Request, region: str) -> web.Response:
        """Have Fly replay the request in the right region, unless it did so already. Else refuse it."""
        if self._provider == "fly" and is_fly_region(region) and "fly-replay-src" not in request.headers:
            response = json_response({"message": f"forwarding to {region}"}, 202)
            response.headers["fly-replay"] = f"region={region}"
            return response
        shown = ascii(region[:100])
        return error_response(
            421, f"this request is for region {shown}, and this checker is in {self._region}"
        )


def _respond(result: Result, *, wants_data: bool, ad_hoc: bool) -> web.Response:
    if result.row:
        return json_response(reply_for(result.row, ad_hoc=ad_hoc) if wants_data else {"message": "ok"})
    # A queue retries any status but 2xx, and retrying a late or repeated check would not help.
    status = 202 if result.outcome == "missed" else 400
    return json_response({"outcome": result.outcome, "error": result.problem}, status)


def _try_later(status: int, message: str) -> web.Response:
    response = error_response(status, message)
    response.headers["Retry-After"] = "1"
    return response
