import asyncio
import json
import shutil
import subprocess
from pathlib import Path

import httpx
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from common.clock import DAY, HOUR, MINUTE
from common.model.results import Verdict
from tests.support.dashboard import MARKUP, ODD_ID, REGIONS
from tests.support.programs import ROOT
from tests.support.server_process import ServerProcess

DEPLOY = ROOT / "deploy/prometheus"


class Prometheus(ServerProcess):
    missing = "prometheus is not on PATH"
    ready_line = b"Server is ready to receive web requests"

    def available(self):
        return shutil.which("prometheus")

    def command(self):
        files = [
            f"--config.file={self.folder.name}/prometheus.yml",
            f"--storage.tsdb.path={self.folder.name}/db",
        ]
        return ["prometheus", *files, f"--web.listen-address={self.address}"]


def promtool(*arguments, stdin=""):
    if not shutil.which("promtool"):
        pytest.skip("promtool is not on PATH")
    done = subprocess.run(["promtool", *arguments], input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


async def scrape(site):
    """Return each monitor's samples by metric, monitor and region."""
    text = (await site.api.get(f"{site.url}/metrics")).text
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return {
        (s.name.removeprefix("farcheck_monitor_"), s.labels["monitor"], s.labels.get("region")): s.value
        for s in samples
        if "monitor" in s.labels
    }


async def report(site, outcome, expires=None):
    at = site.clock.now = site.clock.now + MINUTE
    latency = None if outcome == "error" else 1500
    await site.scheduler.feed.absorb(
        [Verdict("shop", r, at, outcome, at, 0, latency, certificate_expires=expires) for r in REGIONS]
    )


async def test_metrics_follow_a_monitor_and_are_absent_when_nothing_is_known(site):
    assert {name for name, *_ in await scrape(site)} == {"info"}
    expires = site.clock.now + 10 * DAY
    await report(site, "degraded", expires)
    found = await scrape(site)
    assert (found["up", "shop", None], found["check_success", "shop", "ams"]) == (1, 1)
    assert found["latency_seconds", "shop", "syd"] == 0.0015
    await report(site, "error")
    found, last_check = await scrape(site), site.clock.now / 1000
    assert (found["up", "shop", None], found["check_success", "shop", "ams"]) == (0, 0)
    assert ("latency_seconds", "shop", "syd") not in found
    assert found["certificate_expiry_timestamp_seconds", "shop", None] == expires / 1000
    site.clock.now += HOUR
    found = await scrape(site)
    assert ("check_success", "shop", "ams") not in found
    assert found["last_check_timestamp_seconds", "shop", "ams"] == last_check


async def test_promtool_accepts_the_metrics_and_the_rules(site):
    await site.report(shop="success", payroll="error", **{ODD_ID: "success"})
    promtool("check", "metrics", stdin=(await site.api.get(f"{site.url}/metrics")).text)
    promtool("check", "rules", DEPLOY / "rules.yml")


async def test_prometheus_scrapes_with_the_example_and_the_rules_and_panels_find_their_series(site):
    await report(site, "success", site.clock.now + 3 * DAY)
    await site.report(payroll="error", **{ODD_ID: "success"})
    server = Prometheus()
    folder, config = Path(server.folder.name), yaml.safe_load((DEPLOY / "prometheus.yml").read_text())
    config["scrape_configs"][0] |= {"scrape_interval": "1s", "static_configs": [{"targets": [site.url[7:]]}]}
    (folder / "prometheus.yml").write_text(yaml.dump(config))
    (folder / "farcheck-token").write_text(await site.token("prometheus", "viewer") + "\n")
    shutil.copy(DEPLOY / "rules.yml", folder)
    with server:
        async with httpx.AsyncClient(base_url=f"http://{server.address}", verify=False) as client:

            async def query(text):
                reply = (await client.get("/api/v1/query", params={"query": text})).raise_for_status()
                return [series["metric"] for series in reply.json()["data"]["result"]]

            async with asyncio.timeout(90):
                while not (infos := await query("farcheck_monitor_info")):
                    await asyncio.sleep(0.2)
            named = {each["monitor"]: (each["name"], each["kind"], each.get("tags")) for each in infos}
            assert named[ODD_ID] == (MARKUP, "http", None)
            assert named["payroll"] == ("Payroll", "http", "inner-tag,finance")
            groups = yaml.safe_load((DEPLOY / "rules.yml").read_text())["groups"]
            firing = {rule["alert"]: await query(rule["expr"]) for each in groups for rule in each["rules"]}
            assert firing["MonitorDown"] == [{"monitor": "payroll"}]
            assert firing["CertificateExpiring"] == [{"monitor": "shop"}]
            assert firing["FarcheckUnreachable"] == firing["MonitorFailingInOneRegion"] == []
            for panel in json.loads((DEPLOY / "grafana-dashboard.json").read_text())["panels"]:
                assert await query(panel["targets"][0]["expr"].replace("$monitor", ".*")), panel["title"]
