"""One monitor's status and incident, as its rounds are decided."""

from msgspec import Struct
from msgspec.structs import replace

from common.clock import Clock, format_duration
from scheduler.alerts.ballot import Ballot
from scheduler.alerts.model import Finding, Incident, Record, Status, stable_id
from scheduler.alerts.quorum import DEGRADED, DOWN, UP, Round, shift
from scheduler.alerts.readings import Reading, Readings
from scheduler.config.model import Monitor


class MonitorState(Struct, frozen=True):
    status: Status = "unknown"
    since: int | None = None
    reason: str = ""
    """Why it is not up. It may quote the target, so it is not for public pages."""
    incident_id: str | None = None
    """An incident stays open while the status is unknown."""
    held_by: str | None = None
    """The parent whose outage is holding this monitor's page."""
    problem: str = ""
    """Why a region cannot run the check, if one cannot."""
    readings: Readings | None = None

    @property
    def regions(self) -> dict[str, Reading]:
        """Each region's latest verdict. Unpacked on each use."""
        return self.readings.latest() if self.readings else {}


class Watch:
    def __init__(self, monitor: Monitor, regions: int, record: Record, now: int) -> None:
        self.monitor = monitor
        if record.decided_at > now:  # the clock has been set back
            record = replace(record, decided_at=now, settled=min(record.settled, now))
        if record.recheck_after > now:
            record = replace(record, recheck_after=now)
        self.record = record
        self.ballot = Ballot(monitor, regions)
        self.readings = Readings(monitor.regions)
        self.latest: Round | None = None
        """The newest decided round."""
        self.wake = 0
        incident = record.incident
        self.level = UP if incident is None else DOWN if incident.status == "down" else DEGRADED
        self.expires = now + self.ballot.lifetime if incident else record.up_until
        self.status: Status = "unknown" if self.expires <= now else incident.status if incident else "up"
        self.since = incident.started_at if incident else record.up_since if self.status == "up" else None

    def configure(self, monitor: Monitor, regions: int) -> None:
        if monitor.regions != self.monitor.regions:
            self.readings = Readings(monitor.regions, self.readings)
        self.monitor = monitor
        self.ballot.configure(monitor, regions)

    def is_open(self, now: int) -> bool:
        return self.monitor.schedule is None or self.monitor.schedule.phase(now) == "open"

    def findings(self) -> tuple[Finding, ...]:
        return self.readings.findings(self.latest.cron if self.latest else 0)

    def decide(self, now: int) -> list[Incident]:
        """Bring the status up to date with the ballot. Returns the incidents that ended or began."""
        self.latest = self.ballot.newest_decided()
        monitor, rounds = self.monitor, self.ballot.rounds
        change = shift(rounds, self.level, self.record.settled, monitor.alert, monitor.spec.interval)
        incidents = self._move(change.level, change.began, now) if change else []
        if self.latest:
            self.expires = self.ballot.expiry(self.latest)
        if self.expires <= now:
            if self.status != "unknown":
                self.status, self.since = "unknown", self.expires
        elif incident := self.record.incident:
            self.status, self.since = incident.status, incident.started_at
        elif self.status != "up" and self.latest and self.latest.level == UP:
            self.status, self.since = "up", (change.began if change else self.latest).due
        return incidents

    def state(self, clock: Clock) -> MonitorState:
        record, incident = self.record, self.record.incident
        problem = record.refusal.reason if record.refusal else ""
        if self.status == "unknown":
            reason = problem or self._why_unknown(clock())
        else:
            reason = incident.reason if incident else ""
        incident_id = incident.id if incident else None
        return MonitorState(
            self.status, self.since, reason, incident_id, record.held_by, problem, self.readings
        )

    def _why_unknown(self, now: int) -> str:
        if self.monitor.schedule and (phase := self.monitor.schedule.phase(now)) != "open":
            return "in maintenance" if phase == "maintenance" else "outside its service hours"
        if self.latest and self.expires > now:
            return f"failing, but not yet for {self.monitor.alert.failures} rounds in a row"
        if self.ballot.rounds:
            return "too few regions have reported"
        return (
            f"no result for over {format_duration(self.ballot.lifetime)}" if self.since else "no result yet"
        )

    def _move(self, level: int, began: Round, now: int) -> list[Incident]:
        changed = []
        if old := self.record.incident:
            ending = "recovered" if level == UP else "changed"
            changed.append(replace(old, ended_at=max(began.due, old.started_at), ending=ending))
        new = None if level == UP else self._incident(level, began)
        self.level = level
        self.record = replace(self.record, incident=new, decided_at=now, settled=began.cron, up_until=0)
        return [*changed, new] if new else changed

    def _incident(self, level: int, began: Round) -> Incident:
        monitor, findings = self.monitor, self.findings()
        bad = [f for f in findings if f.outcome == "error" or (f.outcome == "degraded" and level == DEGRADED)]
        cause = next((f.message for f in bad if f.message), "")
        return Incident(
            id=stable_id(monitor.id, level, began.cron),
            monitor_id=monitor.id,
            monitor_name=monitor.name,
            status="down" if level == DOWN else "degraded",
            started_at=began.due,
            reason=cause or ("the check failed" if level == DOWN else "slower than its limit"),
            findings=findings,
        )
