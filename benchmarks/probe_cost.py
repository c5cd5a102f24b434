"""CPU for a probe, its judgement and its row, beside blackbox_exporter at the same rate."""

from statistics import median

from benchmarks.blackbox import blackbox
from benchmarks.nginx import nginx
from benchmarks.prober import prober
from benchmarks.processes import cores, cpu_seconds
from common.spec import HttpRequest, Spec


def measure(rate=400, seconds=1.0, rounds=3):
    """Microseconds a check. The two take turns, so that a busy spell on the machine hits both."""
    measured, other = cores()
    results = {}
    with (
        nginx(core=other) as site,
        blackbox(site.ca_file, core=measured) as peer,
        prober(site.ca_file, core=measured) as ours,
    ):
        for kind, url in {"HTTP": site.http, "HTTPS": site.https, "HTTP/2": site.http2}.items():
            our_costs, peer_costs = [], []
            for _ in range(rounds):
                rows = ours.rows(Spec("cost", HttpRequest(url)), rate=rate, seconds=seconds)
                assert all(row and not row.error for row in rows)
                our_costs.append(ours.cpu_us)
                before = cpu_seconds(peer.pid)
                count = len(peer.durations("http", url, rate=rate, seconds=seconds))
                peer_costs.append((cpu_seconds(peer.pid) - before) / count * 1e6)
            results[kind] = {"farcheck": median(our_costs), "blackbox_exporter": median(peer_costs)}
    return results


if __name__ == "__main__":
    print(f"{'CPU a check, us':16}{'farcheck':>10}{'blackbox':>10}{'ratio':>8}")
    for kind, cost in measure().items():
        ours, peer = cost.values()
        print(f"{kind:16}{ours:10.0f}{peer:10.0f}{ours / peer:8.2f}")
