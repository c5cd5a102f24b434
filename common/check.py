"""One monitor, in one region, at one cronTimestamp."""

from msgspec import Struct

from common.results import Trigger
from common.spec import Spec


class Check(Struct, frozen=True, gc=False):
    spec: Spec
    region: str
    cron_timestamp: int
    trigger: Trigger = "cron"
