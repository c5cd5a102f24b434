import asyncio
import gc
import gzip
import json
import random
import sys
import tracemalloc
from unittest.mock import Mock

import pytest

from checker.evaluate import assertions, rows, worker_pool
from checker.evaluate.judge import judge, judge_off_loop
from checker.evaluate.worker_process import Limits
from checker.measurement import CheckerError, Measurement
from checker.net.bodies import MIB, SHARED_BYTES, BodyBudget, BodyReader
from common.expressions import jsonpath_engine
from common.model.check import Check
from common.model.spec import Assertion, HttpRequest, Spec
from tests.support.virtual import virtual

ITEMS = json.dumps({"items": [{"id": n, "tags": ["x"]} for n in range(50_000)]}).encode()
DEEP = ('{"a":' * 90 + "1" + "}" * 90).encode()
ENDLESS = Assertion("jsonBody", "empty", "", "$..[?@..[?@..[?@..[?@..[?@..absent]]]]]")
HAS_LAST = Assertion("jsonBody", "eq", "49999", "$..id")


def case(body, *rules, monitor="m", headers=()):
    spec = Spec(monitor, HttpRequest("http://a.test/"), assertions=rules, secrets=(("KEY", "hunter22"),))
    return spec, Measurement(status_code=200, headers=list(headers), body=body)


@pytest.fixture(autouse=True)
def fresh_workers(monkeypatch):
    monkeypatch.setattr(worker_pool, "_slow_until", {})
    yield
    assert BodyBudget.awaiting_judgement == 0


@pytest.fixture
def little_time(monkeypatch):
    monkeypatch.setattr(worker_pool, "QUICK", Limits(0.01, 0.01))
    monkeypatch.setattr(worker_pool, "SLOW", Limits(0.2, 0.4))


@pytest.fixture
def handed_over(monkeypatch):
    spy = Mock(wraps=worker_pool.test_assertions)
    monkeypatch.setattr(worker_pool, "test_assertions", spy)
    return spy


@pytest.mark.parametrize("path", ["$.status", "$..status", "$[?@ == 'ok']", "$.absent", "$[?@.*]"])
def test_nothing_keeps_a_document_once_it_is_judged(path):
    body, rule = json.dumps({"status": "ok", "pad": ["x" * MIB]}).encode(), ("jsonBody", "eq", "ok", path)
    judge(*case(b"{}", Assertion(*rule)))
    gc.disable()
    tracemalloc.start()
    try:
        judge(*case(body, Assertion(*rule)))
        assert tracemalloc.get_traced_memory()[0] < 100_000
    finally:
        tracemalloc.stop()
        gc.enable()


def test_long_keys_do_not_multiply_memory():
    body = json.dumps({"k" * 100_000: [[0]] * 5000}).encode()
    tracemalloc.start()
    try:
        assert judge(*case(body, Assertion("jsonBody", "eq", "0", "$.*.*.*"))).status == "success"
        assert tracemalloc.get_traced_memory()[1] < 10 * MIB
    finally:
        tracemalloc.stop()


async def test_ordinary_rules_are_judged_at_once(handed_over):
    body = json.dumps({"status": "ok", "pad": "x" * 100_000}).encode()
    rules = [("jsonBody", "eq", "ok", "$.status"), ("textBody", "matches", '"status": *"ok"')]
    assert (await judge_off_loop(*case(body, *(Assertion(*each) for each in rules)))).status == "success"
    handed_over.assert_not_called()


@pytest.mark.parametrize(
    ("body", "rule", "status"),
    [
        (ITEMS, HAS_LAST, "success"),
        (ITEMS, Assertion("jsonBody", "empty", "", "$.items[?@.id > 49998]"), "error"),
        (b"hunter22" + b"x" * 9 * MIB, Assertion("textBody", "contains", "y"), "error"),
        (gzip.compress(b"x" * 9 * MIB + b"y"), Assertion("textBody", "contains", "y"), "success"),
        (gzip.compress(b"x" * 11 * MIB), Assertion("textBody", "contains", "x"), "error"),
        (b"x" * 100_000, Assertion("textBody", "matches", "x.{500}"), "success"),
        (b'[{"a":"x","b":"."}]', Assertion("jsonBody", "not_empty", "", "$[?match(@.a, @.b)]"), "success"),
        (b'{"a":1,"b":1}', Assertion("jsonBody", "eq", "1", "$.a & $.b"), "success"),
    ],
    ids=["descent", "filter", "large", "inflates", "too large", "pattern", "own pattern", "intersection"],
)
async def test_a_worker_gives_costly_rules_the_same_result(handed_over, body, rule, status):
    headers = [("content-encoding", "gzip")] if body.startswith(b"\x1f") else []
    rules = (rule, Assertion("statusCode", "eq", "200"))
    spec, found = case(body, *rules, headers=headers)
    judgement = await judge_off_loop(spec, found)
    assert judgement == judge(*case(body, *rules, headers=headers))
    assert (judgement.status, found.body, handed_over.call_count) == (status, None, 1)


@virtual
async def test_a_worker_also_answers_in_virtual_time():
    assert (await judge_off_loop(*case(ITEMS, HAS_LAST))).status == "success"


async def test_a_rule_that_outlasts_the_quick_worker_still_gets_its_result(monkeypatch):
    monkeypatch.setattr(worker_pool, "QUICK", Limits(0.001, 0.001))
    assert (await judge_off_loop(*case(ITEMS, HAS_LAST))).status == "success"
    assert "m" in worker_pool._slow_until


@pytest.mark.parametrize(
    ("body", "rule"),
    [
        (DEEP, ENDLESS),
        (
            random.Random(0).randbytes(MIB).hex().encode(),
            Assertion("textBody", "matches", "[0-7].{900}[0-7].{900}z"),
        ),
    ],
    ids=["path", "pattern"],
)
async def test_a_rule_that_runs_out_of_time_fails_and_says_why(little_time, body, rule):
    rules = (rule, Assertion("textBody", "not_empty"), Assertion("statusCode", "eq", "200"))
    judgement = await judge_off_loop(*case(body, *rules))
    assert [result.passed for result in judgement.assertions] == [False, False, True]
    assert "over the limit on CPU time, which is 0.2s for one assertion" in judgement.message
    assert judgement.message.endswith("an earlier assertion used up the CPU time")


async def test_a_slow_monitor_delays_no_other_and_can_be_cancelled(monkeypatch):
    monkeypatch.setattr(worker_pool, "SLOW", Limits(1000, 1000))
    worker_pool._slow_until.update(hog=sys.maxsize, later=sys.maxsize)
    hog = asyncio.create_task(judge_off_loop(*case(DEEP, ENDLESS, monitor="hog")))
    assert (await judge_off_loop(*case(ITEMS, HAS_LAST))).status == "success"
    assert not hog.done()
    hog.cancel()
    await asyncio.wait([hog])
    assert (await judge_off_loop(*case(ITEMS, HAS_LAST, monitor="later"))).status == "success"


async def test_bodies_that_wait_stay_inside_the_shared_budget():
    body, rule = bytes(9 * MIB), Assertion("textBody", "not_empty")
    tasks = [asyncio.create_task(judge_off_loop(*case(body, rule))) for _ in range(5)]
    await asyncio.sleep(0)
    assert BodyBudget.awaiting_judgement == 2 * len(body)
    reader = BodyReader(BodyBudget(), Measurement(), keep=True)
    reader.take([bytes(SHARED_BYTES - len(body))])
    assert reader.must_wait()
    results = await asyncio.gather(*tasks, return_exceptions=True)
    assert [isinstance(result, CheckerError) for result in results] == [False] * 2 + [True] * 3


@pytest.mark.parametrize("path", ["$[?count(@..*..*) > 1000]", "$..*..*..absent"])
def test_a_step_selects_a_limited_number_of_values(monkeypatch, path):
    monkeypatch.setattr(jsonpath_engine, "MAX_STEP_VALUES", 1000)
    judgement = judge(*case(DEEP, Assertion("jsonBody", "empty", "", path)))
    assert judgement.message.endswith("a step of the path selects more than 1,000 values")


@pytest.mark.parametrize("step", ["decode", "parse_json", "holds"])
async def test_running_out_of_memory_is_our_failure(monkeypatch, step):
    monkeypatch.setattr(assertions, step, Mock(side_effect=MemoryError))
    with pytest.raises(CheckerError, match="out of memory"):
        await judge_off_loop(*case(b"1", Assertion("jsonBody", "eq", "1")))


def test_running_out_of_memory_for_the_row_is_our_failure(monkeypatch):
    spec, found = case(b"")
    monkeypatch.setattr(rows, "_headers", Mock(side_effect=MemoryError))
    with pytest.raises(CheckerError, match="out of memory"):
        rows.make_row(Check(spec, "here", 0), found, judge(spec, found), started=0, attempts=1)


STARVED = """
import resource, common.expressions.jsonpath_engine
from checker.evaluate.worker_process import main
pages = int(open("/proc/self/statm").read().split()[0])
resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + (8 << 20),) * 2)
main()
"""


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        pytest.param(
            (sys.executable, "-c", STARVED),
            "out of memory",
            marks=pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on memory"),
        ),
        (("sh", "-c", "kill -9 $$"), "was killed"),
        (("/no/such/python",), "could not start"),
    ],
    ids=["starved", "killed", "missing"],
)
async def test_a_failing_worker_is_our_failure(monkeypatch, command, cause):
    monkeypatch.setattr(worker_pool, "_quick", worker_pool.Worker(10 * MIB, 1))
    with monkeypatch.context() as patch:
        patch.setattr(worker_pool, "_COMMAND", command)
        with pytest.raises(CheckerError, match=cause):
            await judge_off_loop(*case(ITEMS, HAS_LAST))
    assert (await judge_off_loop(*case(ITEMS, HAS_LAST))).status == "success"
    worker_pool._quick._process.kill()
    assert (await judge_off_loop(*case(ITEMS, HAS_LAST))).status == "success"
