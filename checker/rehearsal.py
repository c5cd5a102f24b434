"""The row of a preflight check, which touches no target."""

import secrets

from checker.attempts import Result
from common.packs import Header
from common.results import Row, check_id
from common.spec import Spec

_FILLER_BYTES = 300
"""Random, so that the row weighs about as much as a real one, compressed or not."""


def rehearse(spec: Spec, header: Header, now: int) -> Result:
    """All of a rehearsal's rows are filed under its ticket; the check's number keeps them distinct."""
    cron_timestamp = header.cron_timestamp - int(spec.id)
    row = Row(
        id=check_id(header.ticket, header.region, cron_timestamp),
        monitor_id=header.ticket,
        region=header.region,
        job_type="preflight",
        url="",
        trigger="preflight",
        cron_timestamp=cron_timestamp,
        timestamp=now,
        request_status="success",
        error=0,
        headers=f'{{"filler":"{secrets.token_hex(_FILLER_BYTES // 4) * 2}"}}',
    )
    return Result("success", row)
