"""The data source and the queries, as Tinybird's own parser reads them.

Its package pins versions that clash with ours, so `.ci/run` gives it an environment of its own.
"""

import json
import subprocess

import pytest

from common.clock import DAY
from scheduler.history.base import Window
from tests.support.programs import ROOT
from tests.support.stored_rows import NOW, row
from tests.support.tinybird import DATASOURCE, columns

PYTHON = ROOT / ".tools/tinybird/bin/python"
READ_DATASOURCE = """
from tinybird.datafile.parse_datasource import parse_datasource
parsed = parse_datasource("checks.datasource", content=given)
answer = parsed.datafile.nodes[0] | {"warnings": parsed.warnings, "tokens": parsed.datafile.tokens}
"""
READ_QUERIES = """
from chtoolset import query
answer = [[name for _, name, _ in query.tables(sql)] for sql in given]
"""

pytestmark = pytest.mark.skipif(not PYTHON.exists(), reason="Tinybird's parser is not in .tools/tinybird")


def parse(script, given):
    program = f"import json, sys\ngiven = json.load(sys.stdin)\n{script}\nprint(json.dumps(answer))"
    done = subprocess.run([PYTHON, "-c", program], input=json.dumps(given), capture_output=True, text=True)
    if done.returncode:
        raise ValueError(done.stderr)
    return json.loads(done.stdout)


def test_it_reads_the_data_source_as_the_stand_in_does():
    found = parse(READ_DATASOURCE, DATASOURCE.read_text())
    assert found["warnings"] == []
    assert [token["permission"] for token in found["tokens"]] == ["APPEND", "READ"]
    assert found["engine"]["type"] == "ReplacingMergeTree"
    assert [(c["name"], c["jsonpath"]) for c in found["columns"]] == [
        (n, f"$.{key}") for n, _, key in columns()
    ]


def test_the_ttl_in_the_readme_is_accepted():
    readme = (DATASOURCE.parents[1] / "README.md").read_text()
    ttl = next(line for line in readme.splitlines() if line.startswith("ENGINE_TTL"))
    assert "ttl" in dict(parse(READ_DATASOURCE, f"{DATASOURCE.read_text()}{ttl}\n")["engine"]["args"])


async def test_every_query_parses_and_reads_only_the_data_source(remote, tinybird, append):
    odd, window = "it's \\ {{x}} -- é", Window.last(DAY, NOW)
    await append([row(monitor_id=odd, status="error")])
    await remote.monitor(odd, window, "ams")
    await remote.uptime([odd, "shop"], window)
    await remote.report(NOW - DAY, NOW, by_region=True, after=odd)
    await remote.preflight_rows(odd)
    assert len(tinybird.queries) >= 5
    assert parse(READ_QUERIES, tinybird.queries) == [[DATASOURCE.stem]] * len(tinybird.queries)


@pytest.mark.parametrize(
    ("script", "given"),
    [(READ_QUERIES, ["SELECT count( FROM t"]), (READ_DATASOURCE, "SCHEMA >\n    `id` `json:$.id`\n")],
    ids=["query", "data source"],
)
def test_it_refuses_a_mistake(script, given):
    with pytest.raises(ValueError, match=r"(?i)syntax"):
        parse(script, given)
