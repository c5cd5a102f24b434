"""One request over HTTP/1.1 or HTTP/2."""

from typing import cast

from checker.measurement import Measurement
from checker.net.bodies import BODY_KINDS
from checker.net.http.client import Call, HttpClient
from checker.net.stopwatch import Stopwatch
from common.model.spec import HttpRequest, Spec


class HttpProbe:
    def __init__(self, http: HttpClient) -> None:
        self._http = http

    async def measure(self, spec: Spec, stopwatch: Stopwatch, measurement: Measurement) -> None:
        request, assertions = cast(HttpRequest, spec.request), spec.assertions
        keep = bool(assertions) and any(each.kind in BODY_KINDS for each in assertions)
        await self._http.fetch(Call(request, stopwatch, measurement, keep, spec.timeout, assertions))
