import msgspec
import pytest

from common.clock import DAY
from scheduler.history.base import ReportLine, ReportPage, Stats
from scheduler.history.intake import parse
from scheduler.jobs.history import SplitHistory
from scheduler.jobs.results import BODY_BYTES, EXCERPT, excerpt_of, row_of, verdict_of
from scheduler.state.jobs import JobState
from tests.support.jobs import job, token
from tests.support.virtual import EPOCH

SPEC = job().spec


@pytest.mark.parametrize(
    ("body", "excerpt"),
    [
        (b"\x1b[31mred\x1b[0m\r\n\x00\xff", "red\n\ufffd"),
        (f"it is {token('backup')}.".encode(), "it is [redacted]."),
        (b"+ curl https://f.test/heartbeat/another-jobs-token", "+ curl https://f.test/heartbeat/[redacted]"),
        (b"postgres://app:p@ss@db/x", "postgres://[redacted]@db/x"),
        (b"PGPASSWORD='a b' dump", "PGPASSWORD=[redacted] dump"),
        (b'{"api_key": "abc", "rows": 3}', '{"api_key": [redacted], "rows": 3}'),
        (b"Authorization: Bearer abc\nok", "Authorization: Bearer [redacted]\nok"),
        (b"x" * 10**6, "x" * (EXCERPT - 1) + "…"),
        (b"\x00" * (BODY_BYTES - 12) + token("backup").encode(), "[redacted]…"),
    ],
    ids=range(9),
)
def test_an_excerpt_is_short_plain_and_free_of_secrets(body, excerpt):
    assert excerpt_of(SPEC, body) == excerpt


def test_the_row_store_takes_the_row_of_a_run_that_took_days():
    verdict = verdict_of(SPEC, JobState("", 0, 0, 0, 0, ended=EPOCH, duration=20 * DAY), EPOCH, EPOCH)
    assert len(parse(msgspec.json.encode(row_of(SPEC, verdict, "done")), EPOCH).rows) == 1


class Pages:
    def __init__(self, ids):
        self.ids = ids

    async def report(self, start, end, *, by_region, after):
        rest = [key for key in self.ids if key > after]
        return ReportPage([ReportLine(key, None, Stats()) for key in rest[:2]], rest[1] if rest[2:] else None)

    async def uptime(self, ids, window):
        return {key: key in self.ids for key in ids}


async def test_beside_tinybird_jobs_are_read_from_the_schedulers_store():
    history, listed, after = (
        SplitHistory(Pages("bdfh"), Pages("abcegxyz"), set("acegxyz").__contains__),
        "",
        "",
    )
    while after is not None:
        page = await history.report(0, 1, after=after)
        listed, after = listed + "".join(line.monitor_id for line in page.lines), page.next
    assert listed == "abcdefghxyz"
    assert await history.uptime("ad", None) == {"a": True, "d": True}
