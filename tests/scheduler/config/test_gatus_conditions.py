"""After the import, a condition has the verdict that it has in Gatus."""

import json

import pytest

from checker.evaluate.judge import judge
from checker.measurement import Measurement
from scheduler.config.gatus import import_gatus

BODIES = [
    # A condition, the bodies on which it holds in Gatus, and those on which it does not.
    ("has([BODY].id) == true", [{"id": v} for v in (0, "", "null", [], False)], [{"id": None}, {}, "oops"]),
    ("has([BODY].e) == false", [{}, {"e": None}], [{"e": ""}, {"e": []}, {"e": 0}]),
    ("has([BODY]) != false", ["x"], ["", " \n"]),
    ("len([BODY]) > 0", ["[1]", "{}", "ok", "[]\n"], ["[]", "[ ]", ""]),
    ("len([BODY]) == 2", ["[1,2]"], ["[1]", "[]"]),
    ("len([BODY]) != any(0, 2)", ["[1]"], ["[]", "[1,2]"]),
    ("[BODY] != pat([^u]*)", [" up"], ["down"]),
    ("len([BODY].a) > 0", [{"a": v} for v in ([0], "x", {}, 0)], [{"a": v} for v in ([], "", None)] + [{}]),
    ("len([BODY].a) < 2", [{"a": [1]}, {"a": "x"}, {}], [{"a": [1, 2]}, {"a": "é"}, {"a": 10}]),
    ("len([BODY].a) != any(1, 2)", [{"a": []}, {}], [{"a": [1]}, {"a": "ab"}]),
    ("[BODY] != DOWN", ["UP", "", "DOWN!"], ["DOWN", "DOWN\n", " DOWN"]),
    ("[BODY] == 1.0", ["1.0\n"], ["1x0", "1"]),
    ("[BODY] == any(ok, a|b)", ["ok\r\n", "a|b"], ["a", "okay"]),
    ("[BODY] == pat(<h1>*(ok)?)", ["<h1>\nall (ok)!"], ["x<h1>(ok)!", "<h1>(ok)\n"]),
    ("[BODY] == pat(*a/b*)", ["xa/bx", "ab"], ["a b"]),
    ("[BODY] != pat([a-c]*\\*)", ["d*", "ab"], ["b..*"]),
    ("[BODY] > 5", ["6\n"], ["5.5", "x"]),
    ("[body].status == UP", [{"status": "UP"}], [{"status": "up"}, {}, "UP"]),
    ("[BODY].error != fatal", [{}, {"error": None}, {"error": "fatal!"}], [{"error": "fatal"}]),
    ("[BODY].a != null", [{}, {"a": None}], [{"a": "null"}]),
    ("[BODY].a != 0", [{}, {"a": False}, {"a": "0.0"}], [{"a": 0}, {"a": 0.0}, {"a": "0"}]),
    ("[BODY].a == 1.0", [{"a": "1.0"}], [{"a": 1.0}, {"a": 1}]),
    ("[BODY].a == 010", [{"a": 8}, {"a": "010"}], [{"a": 10}]),
    ("[BODY].a == any(1, true, [])", [{"a": v} for v in (1.0, "1", True, [])], [{"a": ""}, {"a": 2}, {}]),
    ("[BODY].l == pat(*up*)", [{"l": ["db-up"]}, {"l": "up"}], [{"l": ["down"]}, {}]),
    ("[BODY].a == pat(*l*)", [{"a": "null"}], [{"a": None}]),
    ("[BODY].a != pat(5*)", [{}, {"a": 404}], [{"a": 503}, {"a": "5x"}]),
    ("[BODY].n < 100", [{"n": 99.9}, {"n": "x"}, {"n": None}, {}], [{"n": 100}, {"n": "150"}]),
    ("[BODY].n > 5", [{"n": 6}, {"n": "7"}], [{"n": 5.5}, {}]),
    ("[BODY].n <= 5", [{"n": 5.5}], [{"n": 6}]),
    ("[BODY].n >= 0", [{"n": -0.5}, {}], [{"n": -1}]),
    ("[BODY].n < 0.8", [{"n": -1}], [{"n": 0.5}]),
    ("2s > [BODY].n", [{"n": 1999}], [{"n": 2000}]),
    ("[BODY][0].it's.a-b[1] == x", [[{"it's": {"a-b": [0, "x"]}}]], [[]]),
    ("[BODY].ready == [BODY].wanted", [{"ready": 2, "wanted": 2}], [{"ready": 1, "wanted": 2}, {}]),
]
STATUSES = [
    ("300 > [STATUS]", [299], [300]),
    ("[STATUS] == any(200, 429)", [200, 429], [204]),
    ("[STATUS] != any(500, 503)", [404], [503]),
    ("[STATUS] != pat(5??)", [404], [502]),
    ("[CONNECTED] == true", [200, 503], []),
]
RECORDS = [
    ("CNAME", "[BODY] == any(a.test., b.test.)", ["a.test", "b.test"], ["axtest"]),
    ("CNAME", "[BODY] == pat(*.cdn.test.)", ["a.cdn.test"], ["a.cdn.test.x"]),
    ("NS", "[BODY] == pat(*.test.*)", ["a.test", "a.test.x"], ["a.tests"]),
    ("MX", "[BODY] == pat(mx*)", ["10 mx1.a.test"], ["10 a.mx.test"]),
    ("MX", "[BODY] != mx.a.test.", ["10 b.test"], ["10 mx.a.test"]),
    ("SRV", "[BODY] == sip.a.test.:5060", ["1 2 5060 sip.a.test"], ["1 2 5061 sip.a.test"]),
    ("SRV", "[BODY] == pat(*.a.test.:50*)", ["1 2 5060 sip.a.test"], ["1 2 80 sip.a.test"]),
    ("A", "[BODY] == pat(*.*.*.*)", ["192.0.2.1"], [None]),
    ("A", "len([BODY]) > 0", ["192.0.2.1"], [None]),
    ("TXT", "[BODY] == pat(*v=spf1*)", ["v=spf1 -all"], ["x"]),
]


@pytest.fixture
def verdicts(write, read):
    def verdicts(condition, answers, **endpoint):
        endpoint = {"name": "a", "url": "https://a.example/", "conditions": [condition]} | endpoint
        text, _ = import_gatus(write(json.dumps({"endpoints": [endpoint]}), "gatus.yaml"))
        monitor = read(text).monitors["a"]
        assert monitor.active
        return [judge(monitor.spec, Measurement(**answer)).status == "success" for answer in answers]

    return verdicts


@pytest.mark.parametrize(("condition", "up", "down"), BODIES)
def test_a_body(verdicts, condition, up, down):
    texts = [body if isinstance(body, str) else json.dumps(body) for body in up + down]
    answers = [{"status_code": 200, "body": text.encode()} for text in texts]
    assert verdicts(condition, answers) == [True] * len(up) + [False] * len(down)


@pytest.mark.parametrize(("condition", "up", "down"), STATUSES)
def test_a_status(verdicts, condition, up, down):
    answers = [{"status_code": status} for status in up + down]
    assert verdicts(condition, answers) == [True] * len(up) + [False] * len(down)


@pytest.mark.parametrize(("kind", "condition", "up", "down"), RECORDS)
def test_a_record(verdicts, kind, condition, up, down):
    answers = [{"records": {kind: [record] if record else []}} for record in up + down]
    found = verdicts(condition, answers, url="192.0.2.1", dns={"query-name": "a.test", "query-type": kind})
    assert found == [True] * len(up) + [False] * len(down)
