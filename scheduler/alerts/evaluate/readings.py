"""Each region's latest verdict on one monitor, packed because there may be a million."""

import sys
from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache
from struct import Struct
from typing import NamedTuple, get_args

from common.model.results import Outcome, Verdict
from scheduler.state.alert_types import Finding

MAX_MESSAGE = 300

_OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)
_CODES = {outcome: code for code, outcome in enumerate(_OUTCOMES)}
_FAILURES = (_CODES["error"], _CODES["degraded"])
_SLOT = Struct("<qqqqB")
_NO_WARNINGS: dict[int, tuple[int, ...]] = {}
"""Shared by most monitors, and never changed."""
_WORST_FIRST = ("error", "degraded", "refused", "invalid", "missed", "success", "pending")


class Reading(NamedTuple):
    outcome: Outcome
    cron_timestamp: int
    timestamp: int
    latency_us: int | None
    message: str
    certificate_expires: int | None = None
    warnings: tuple[int, ...] = ()


@lru_cache(1024)
def _offsets(regions: tuple[str, ...]) -> dict[str, int]:
    return {region: index * _SLOT.size for index, region in enumerate(regions)}


class Readings:
    __slots__ = ("_failing", "_messages", "_offsets", "_slots", "warnings")

    def __init__(self, regions: tuple[str, ...], earlier: "Readings | None" = None) -> None:
        self._offsets = _offsets(regions)
        self._slots = bytearray(len(regions) * _SLOT.size)
        self._messages: dict[int, str] = {}
        self.warnings: dict[int, tuple[int, ...]] = _NO_WARNINGS
        self._failing: dict[int, tuple[int, str]] | None = None
        for region, seen in (earlier.latest() if earlier else {}).items():
            if region in self._offsets:
                self.note(Verdict("", region, **seen._asdict()))

    def note(self, verdict: Verdict) -> bool:
        """Keep the verdict if it is its region's newest."""
        offset = self._offsets[verdict.region]
        cron, _, _, expires, before = _SLOT.unpack_from(self._slots, offset)
        if verdict.cron_timestamp <= cron and (verdict.cron_timestamp < cron or before != _CODES["missed"]):
            return False
        latency = -1 if verdict.latency_us is None else verdict.latency_us
        code = _CODES[verdict.outcome]
        # A check that fails may not have seen the certificate.
        if verdict.certificate_expires or verdict.outcome in ("success", "degraded"):
            expires = verdict.certificate_expires or 0
        _SLOT.pack_into(
            self._slots, offset, verdict.cron_timestamp, verdict.timestamp, latency, expires, code
        )
        if verdict.warnings or self.warnings:
            merged = self.warnings | {offset: verdict.warnings}
            self.warnings = {key: found for key, found in merged.items() if found}
        if code in _FAILURES and code != before:
            self._failing = self._failing or {}
            self._failing[offset] = verdict.timestamp, sys.intern(verdict.message[:MAX_MESSAGE])
        if verdict.message:
            self._messages[offset] = sys.intern(verdict.message[:MAX_MESSAGE])
        elif self._messages:
            self._messages.pop(offset, None)
        return True

    def latest(self) -> dict[str, Reading]:
        """Return the verdicts by region, leaving out regions that have sent none."""
        slots = zip(self._offsets.items(), _SLOT.iter_unpack(self._slots), strict=True)
        return {
            region: Reading(
                _OUTCOMES[code],
                cron,
                at,
                None if us < 0 else us,
                self._messages.get(offset, ""),
                expires or None,
                self.warnings.get(offset, ()),
            )
            for (region, offset), (cron, at, us, expires, code) in slots
            if cron
        }

    def first_failure(self, region: str) -> tuple[int, str] | None:
        """Return the time and message with which the region's latest run of failed or slow checks began."""
        return (self._failing or {}).get(self._offsets.get(region, -1))

    def findings(self, since_round: int) -> tuple[Finding, ...]:
        """Group regions by what they saw in that round or a later one, the worst and commonest first."""
        groups: dict[tuple[str, str], list[str]] = defaultdict(list)
        slots = zip(self._offsets.items(), _SLOT.iter_unpack(self._slots), strict=True)
        for (region, offset), (cron, *_, code) in slots:
            seen = (_OUTCOMES[code], self._messages.get(offset, ""))
            groups[seen if cron and cron >= since_round else ("pending", "")].append(region)
        return as_findings(groups)


def as_findings(groups: Mapping[tuple[str, str], list[str]]) -> tuple[Finding, ...]:
    """Turn regions by outcome and message into findings, the worst and commonest first."""
    found = (Finding(tuple(regions), *seen) for seen, regions in groups.items())
    return tuple(sorted(found, key=lambda f: (_WORST_FIRST.index(f.outcome), -len(f.regions))))
