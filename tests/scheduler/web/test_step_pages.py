import msgspec
import pytest

from common.model.results import Verdict
from farcheck.waterfall import print_waterfall
from scheduler.web.pages.drawings import drawn_steps
from tests.support.dashboard import MARKUP, row_of

STEPS = [
    {"name": "login", "method": "POST", "url": "http://a.test/", "status": "success", "ttfbUs": 30_000},
    {"name": MARKUP, "method": "GET", "url": "http://a.test/{{id}}", "status": "error", "ttfbUs": 10_000},
    {"method": "GET", "url": "http://a.test/out", "status": "skipped"},
]
WARNING = {"kind": "textBody", "compare": "empty", "passed": False, "severity": "warning", "step": 1}


def failed_row(at=0, timing=None):
    row = row_of(Verdict("shop", "ams", at, "error", at, message="step 2: broken"))
    row.job_type, row.timing = "steps", timing or msgspec.json.encode({"steps": STEPS}).decode()
    row.assertions = msgspec.json.encode([WARNING]).decode()
    return row


def test_each_step_begins_where_the_one_before_ended():
    drawn = [[(each.left, each.width) for each in step.stretches] for step in drawn_steps(failed_row())]
    assert drawn == [[(0, 75)], [(75, 25)], []]


@pytest.mark.parametrize("timing", ["[", "{}", '{"steps": [{"status": "<b>"}]}'])
def test_a_timing_of_another_form_has_no_steps(timing):
    assert drawn_steps(failed_row(timing=timing)) == []


async def test_a_stored_failure_shows_its_steps_as_text(site):
    await site.log_in()
    await site.scheduler.feed.store_rows(msgspec.json.encode(failed_row(site.clock.now - 1000)) + b"\n")
    page = (await site.visitor.get("/monitors/shop")).text
    assert all(
        text in page for text in ("1. login", "2. &lt;img", "GET http://a.test/{{id}}", "Not run", "Warning")
    )
    assert MARKUP not in page


def test_the_terminal_shows_each_step(capsys):
    print_waterfall(failed_row())
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert lines[2:] == [
        "1. login POST http://a.test/",
        "first byte 30.0 ms " + "█" * 30,
        f"2. {MARKUP} GET http://a.test/{{{{id}}}} FAILED",
        "first byte 10.0 ms " + "█" * 10,
        "3. GET http://a.test/out not run",
        "warning step 1: textBody empty",
    ]
