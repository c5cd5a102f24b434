"""Steps and authentication: the latency that a throttled checker adds, and the CPU of a check.

Each check waits 50 ms for its target once. What throttling adds is measured against an idle checker.
"""

import argparse
import sys
from contextlib import ExitStack
from statistics import median

from benchmarks.nginx import nginx
from benchmarks.prober import prober
from benchmarks.processes import cores, running
from benchmarks.protocols import TIMING_RATE, added_latency
from common.model.spec import Assertion, HttpRequest
from common.model.spec.auth import BasicAuth, DigestAuth, OAuth2
from common.model.spec.kinds.steps import Capture, Step, StepRequest, StepsRequest
from tests.support.waiting import reserved_port

_LOCATIONS = """
location = /token {{ return 200 '{{"access_token": "0123456789abcdef", "expires_in": 3600}}'; }}
location = /brief {{ return 200 '{{"access_token": "0123456789abcdef", "expires_in": 1e-9}}'; }}
location = /login {{ add_header Set-Cookie "id=0123456789"; return 200 '{{"token": "0123456789abcdef"}}'; }}
location /guarded/ {{
    add_header WWW-Authenticate 'Digest realm="r", nonce="n", qop="auth", algorithm=SHA-256' always;
    if ($http_authorization = "") {{ return 401; }}
    if ($uri = /guarded/) {{ return 200 ok; }}
    proxy_pass http://127.0.0.1:{port};
}}
"""
"""Any credentials will do, since the tests show that they are right."""


def _requests(site, path):
    url, bearer = f"{site}guarded/{path}", (("Authorization", "Bearer {{token}}"),)
    login = Step(
        request=StepRequest(f"{site}login", "POST", body='{"password": "hunter22"}'),
        capture={"token": Capture(json_body="$.token")},
    )
    between = Step(
        request=StepRequest(site, headers=bearer), assertions=(Assertion("textBody", "not_empty"),)
    )
    last = Step(request=StepRequest(url, headers=bearer))
    return {
        "Basic": HttpRequest(url, auth=BasicAuth("probe", "hunter22")),
        "Digest": HttpRequest(url, auth=DigestAuth("probe", "hunter22")),
        "OAuth, a kept token": HttpRequest(url, auth=OAuth2(f"{site}token", "probe", "hunter22")),
        "OAuth, a new token": HttpRequest(url, auth=OAuth2(f"{site}brief", "probe", "hunter22")),
        "2 steps": StepsRequest((login, last)),
        "5 steps": StepsRequest((login, *[between] * 3, last)),
        "20 steps": StepsRequest((login, *[between] * 18, last)),
    }


def _cost(ours, request, rounds, seconds):
    rate = 200 / len(getattr(request, "steps", "1"))
    return median(
        ours.passed_rows(request, rate=rate, seconds=seconds) and ours.cpu_us for _ in range(rounds)
    )


def measure(seconds=1.5, rounds=3):
    measured, other = cores()
    port = reserved_port()
    with ExitStack() as stack:
        site = stack.enter_context(nginx(core=other, locations=_LOCATIONS.format(port=port)))
        stack.enter_context(
            running([sys.executable, "-m", "benchmarks.slow_target", port], core=other, port=port)
        )
        ours = stack.enter_context(prober(site.ca_file, core=measured))
        quick, slow = (
            {"No credentials": HttpRequest(site.http)} | _requests(site.http, ""),
            _requests(site.http, "50/0"),
        )
        cost = {kind: _cost(ours, request, rounds, seconds / 2) for kind, request in quick.items()}
        latency = {
            kind: added_latency(ours, request, rounds, rate=TIMING_RATE, seconds=seconds)
            for kind, request in slow.items()
        }
    return {"CPU for a check, in microseconds": cost, "latency of a 50 ms target, in ms": latency}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1.5, help="for each run")
    parser.add_argument("--rounds", type=int, default=3)
    costs, latencies = measure(**vars(parser.parse_args())).values()
    for kind, us in costs.items():
        figures = latencies.get(kind, {})
        print(f"{kind:22}CPU {us:6.0f} µs  " + "  ".join(f"{name} {ms:.2f}" for name, ms in figures.items()))
