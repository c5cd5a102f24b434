"""Chooses the incidents that the public sees, and puts them into its words."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain
from typing import NamedTuple, cast

from common.clock import DAY
from scheduler.alerts.incident_reader import IncidentReader
from scheduler.alerts.updates import Update, UpdateStatus
from scheduler.config.calendars import Schedule
from scheduler.config.intervals import FOREVER
from scheduler.config.model import Monitor
from scheduler.state.alert_types import Incident
from scheduler.state.timeline import Outline
from scheduler.web.public.model import PublicIncident, PublicUpdate

LATEST = 50
LATEST_UPDATES = 200
MAX_CHANGES = 20
"""Of one monitor that goes back and forth between degraded and down, the last so many are told."""
_LOOK_BACK = (DAY, 10 * DAY, 100 * DAY, FOREVER)
_AROUND = 31 * DAY
_STOPPED = {"closed": "is outside its service hours", "maintenance": "is in maintenance"}
_UNRESOLVED = ("investigating", "identified", "monitoring")

Run = list[Outline]
"""Incidents of one monitor that took over from each other, oldest first. The public sees them as one."""


class Recent(NamedTuple):
    incidents: list[PublicIncident]
    """The latest, those with the latest updates, and every ongoing one that was opened by hand."""
    ongoing_count: int
    by_hand: list[Incident]
    """The ongoing ones that were opened by hand."""


def public_names(incident: Incident, monitors: Mapping[str, Monitor]) -> list[str] | None:
    """Return the names of its public monitors, or None if it has monitors and none is public."""
    ids = (incident.monitor_id,) if incident.monitor_id else incident.affects
    names = [monitor.name for id in ids if (monitor := monitors.get(id)) and monitor.public]
    return names if names or not ids else None


class PublicIncidents:
    def __init__(self, reader: IncidentReader, public: Mapping[str, Monitor], now: int) -> None:
        self.reader = reader
        self._public = public
        self._now = now
        self._by_hand: dict[str, Incident] = {}
        self._excuses, self._phase = cache(Schedule.excuses), cache(Schedule.phase)

    async def recent(self) -> Recent:
        for span in _LOOK_BACK:
            past = await self.reader.ended(max(0, self._now - span), FOREVER, self._public)
            if len(await self._runs(past)) >= LATEST:
                break
        runs = await self._runs(past + await self.reader.ongoing())
        updated = await self.reader.lately_updated(LATEST_UPDATES)
        run_of = {part.id: run for run in runs for part in run}
        older = await self.reader.incidents([*updated - run_of.keys()])
        written = [run_of[id] for id in sorted(updated & run_of.keys())]
        written += await self._runs(Outline.of(each) for each in older.values() if not each.retracted)
        ongoing = [run for run in runs if run[-1].ended_at is None]
        by_hand = [run for run in ongoing if not run[0].monitor_id]
        ended = [run for run in runs if run[-1].ended_at is not None]
        ended.sort(key=lambda run: run[-1].ended_at or 0, reverse=True)
        chosen = {run[0].id: run for run in chain(by_hand, written, ongoing[:LATEST], ended[:LATEST])}
        incidents = await self.told([*chosen.values()])
        return Recent(incidents, len(ongoing), [self._by_hand[run[0].id] for run in by_hand])

    async def one(self, id: str) -> PublicIncident | None:
        if (incident := (await self.reader.incidents([id])).get(id)) is None:
            return None
        start, end = incident.started_at - _AROUND, (incident.ended_at or self._now) + _AROUND
        runs = await self._touching(start, end, {incident.monitor_id})
        return next(iter(await self.told([run for run in runs if id in (part.id for part in run)])), None)

    async def between(self, start: int, end: int) -> list[Run]:
        """Return those that touch a range, newest first."""
        return await self._touching(start, end, {"", *self._public})

    async def told(self, runs: Sequence[Run]) -> list[PublicIncident]:
        incidents = await self.reader.incidents([part.id for run in runs for part in run])
        updates = await self.reader.updates(incidents.values())
        return [
            self._tell(run, [incidents[part.id] for part in run], [*_written(run, updates)])
            for run in runs
            if all(part.id in incidents for part in run)
        ]

    async def _touching(self, start: int, end: int, monitor_ids: set[str]) -> list[Run]:
        found = await self.reader.ended(start, end, monitor_ids) + await self.reader.ongoing()
        return await self._runs(
            each for each in found if each.started_at < end and each.monitor_id in monitor_ids
        )

    async def _runs(self, outlines: Iterable[Outline]) -> list[Run]:
        ordered = sorted(outlines, key=lambda each: (each.started_at, each.ended_at or FOREVER, each.id))
        self._by_hand |= await self.reader.incidents([each.id for each in ordered if not each.monitor_id])
        runs: list[Run] = []
        last: dict[str, Run] = {}
        for outline in filter(None, map(self._shown, ordered)):
            run = last.get(outline.monitor_id)
            if run and outline.monitor_id and run[-1].ended_at == outline.started_at:
                run.append(outline)
            else:
                runs.append(run := [outline])
                last[outline.monitor_id] = run
        return runs[::-1]

    def _shown(self, outline: Outline) -> Outline | None:
        if not outline.monitor_id:
            incident = self._by_hand.get(outline.id)
            return outline if incident and public_names(incident, self._public) is not None else None
        if (monitor := self._public.get(outline.monitor_id)) is None:
            return None
        if (schedule := monitor.schedule) is None:
            return outline
        if self._excuses(schedule, outline.started_at, outline.ended_at or self._now):
            return None
        if outline.ended_at is None and self._phase(schedule, self._now) != "open":
            # Alerting is about to end it.
            return outline._replace(ended_at=max(self._now, outline.started_at))
        return outline

    def _tell(self, run: Run, parts: list[Incident], written: list[PublicUpdate]) -> PublicIncident:
        first, last, ended_at = parts[0], parts[-1], run[-1].ended_at
        names = public_names(first, self._public) or []
        written.sort(key=lambda update: update.at)
        updates = [*written]
        was_down = ended_at is not None and any(part.status == "down" for part in parts)
        told = PublicIncident(
            *(first.id, first.monitor_name, names, "down" if was_down else last.status, "ongoing"),
            *(first.started_at, ended_at, not first.monitor_id, updates),
        )
        if first.monitor_id:
            told.title = f"{names[0]} {'is' if ended_at is None else 'was'} {told.impact}"
            updates[:0] = [*_changes(names[0], parts, ended_at)][-MAX_CHANGES:]
        if ended_at is not None:
            told.status = "resolved" if last.ending == "recovered" else "ended"
        elif written and (status := written[-1].status) in _UNRESOLVED:
            told.status = cast(UpdateStatus, status)
        told.updates = sorted(updates, key=lambda update: update.at)[::-1]
        return told


def _written(run: Run, updates: Mapping[str, list[Update]]) -> Iterator[PublicUpdate]:
    for part in run:
        for u in updates[part.id]:
            yield PublicUpdate(f"{part.id}:{u.id}", u.status, u.message, u.at, False, u.corrected_at)


def _changes(name: str, parts: list[Incident], ended_at: int | None) -> Iterator[PublicUpdate]:
    before = None
    for part in parts:
        news = {
            ("degraded", "down"): "is down, after being degraded",
            ("down", "degraded"): "is back, but degraded",
        }.get((before or "", part.status), f"is {part.status}")
        yield PublicUpdate(f"{part.id}:start", part.status, f"{name} {news}", part.started_at, True)
        before = part.status
    if ended_at is None:
        return
    id, ending = f"{parts[-1].id}:end", parts[-1].ending
    if ending == "recovered":
        yield PublicUpdate(id, "recovered", f"{name} has recovered", ended_at, True)
    else:
        news = _STOPPED.get(ending or "", f"is no longer reported {before}")
        yield PublicUpdate(id, "ended", f"{name} {news}", ended_at, True)
