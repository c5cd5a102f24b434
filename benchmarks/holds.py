"""Silences and maintenance on 10,000 monitors under `farcheck up`: their pages, and the checks meanwhile."""

import time
from collections import defaultdict

import orjson

from benchmarks.dashboard import FIRST_RUN_SECONDS, TOKEN, Visitor, checks_during, up
from benchmarks.nginx import nginx
from benchmarks.processes import percentile
from benchmarks.stores import new_stores
from common.clock import wall_clock

ADMIN = {"Authorization": f"Bearer {TOKEN}"}
PAGES = ["/silences", "/silences?page=20", "/api/silences", "/api/maintenance?all=true", "/", "/monitors/m1"]
SILENCES = 900


def measure(rounds=21):
    """Each round silences every monitor and declares past maintenance on all, so checks go on."""
    spells = defaultdict(list)

    def spell(name, act):
        began = wall_clock()
        act()
        spells[name].append((began, wall_clock()))

    def post(label, path, pause=0.2, **body):
        body = body and {"for": "1h", "reason": f"at {time.time()}", **body}
        return visitor.ask(label, f"/api/{path}", "POST", pause, json=body, headers=ADMIN).json()

    def silence_all():
        made = post("silence add --all", "silences", all=True)
        for path in PAGES:
            visitor.ask(path, path)
        post("silence end", f"silences/{made['id']}/end")

    def declare_all():
        post("maintenance add --all", "maintenance", all=True, **{"from": "2h ago"})

    with new_stores("sqlite") as new, nginx(locations="location /down { return 503; }") as site:
        with up(settings := new(), site) as client:
            visitor, began = Visitor(client), time.monotonic()
            for number in range(SILENCES):
                post("silence add --monitor", "silences", 0, monitors=[f"m{number}"])
            time.sleep(max(0, began + FIRST_RUN_SECONDS - time.monotonic()))
            for _ in range(rounds):
                spell("unused", lambda: time.sleep(1))
                spell("silencing", silence_all)
                spell("declaring", declare_all)
            time.sleep(5)
        rows = [orjson.loads(line) for line in (settings.data_dir / "rows.ndjson").read_bytes().splitlines()]
    return {
        "answers, ms": {
            label: {"p50": percentile(times, 0.5), "p95": percentile(times, 0.95)}
            for label, times in visitor.times.items()
        },
        "checks, ms": {name: checks_during(rows, times) for name, times in spells.items()},
    }
