"""How things stand for the public: states that agree with the incidents beside them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from scheduler.config.model import Monitor
from scheduler.state.alert_types import Incident
from scheduler.web.public.incidents import Recent
from scheduler.web.public.model import PublicIncident, PublicMaintenance, PublicMonitor
from scheduler.web.status_cache import STATES, Snapshot, State

ONGOING_SHOWN = 20
ENDED_SHOWN = 10
_RANK = {state: rank for rank, state in enumerate(STATES)}
_TROUBLE: tuple[State, ...] = ("down", "degraded")


def worst(states: Iterable[State]) -> State | None:
    return min(states, key=_RANK.__getitem__, default=None)


def public_monitors(
    snapshot: Snapshot, open_now: Mapping[str, Incident], by_hand: Iterable[Incident]
) -> dict[str, PublicMonitor]:
    """Return them by name. One is down or degraded only while the page has an incident that says so."""
    states = {entry.monitor.id: state for state, entries in snapshot.by_state.items() for entry in entries}
    for id in (entry.monitor.id for state in _TROUBLE for entry in snapshot.by_state[state]):
        states[id] = "up"
    for id, incident in open_now.items():
        if states.get(id) == "up" and not incident.retracted:
            states[id] = incident.status
    for incident in by_hand:
        for id in states.keys() & incident.affects:
            states[id] = worst([states[id], incident.status]) or incident.status
    monitors = (entry.monitor for entry in snapshot.index.entries)
    return {m.id: PublicMonitor(m.name, states[m.id], m.group) for m in monitors if m.public}


@dataclass(eq=False)
class Present:
    public: Mapping[str, Monitor]
    """In the order of the monitor files."""
    monitors: dict[str, PublicMonitor]
    recent: Recent
    maintenance: list[PublicMaintenance]
    maintenance_count: int
    complete: bool

    @cached_property
    def state(self) -> State | None:
        states = {monitor.state for monitor in self.monitors.values()} - {"closed", "paused"}
        return worst([*states, *(incident.status for incident in self.recent.by_hand)])

    @cached_property
    def groups(self) -> dict[str, State | None]:
        """Each group's worst state. Monitors with no group come first."""
        states: dict[str, set[State]] = {"": set()} | {m.group: set() for m in self.public.values()}
        for monitor in self.monitors.values():
            states[monitor.group].add(monitor.state)
        return {group: worst(own) for group, own in states.items()}

    @cached_property
    def worst_first(self) -> list[str]:
        return sorted(self.monitors, key=lambda id: _RANK[self.monitors[id].state])

    def by_group(self, *, trouble_first: bool) -> list[str]:
        def trouble(state: State | None) -> int:
            return _RANK[state] if trouble_first and state in _TROUBLE else len(_TROUBLE)

        groups = sorted(self.groups, key=lambda group: trouble(self.groups[group]))
        places = {group: place for place, group in enumerate(groups)}
        keys = {id: (places[m.group], trouble(m.state)) for id, m in self.monitors.items()}
        return sorted(keys, key=keys.__getitem__)

    @cached_property
    def incidents(self) -> list[PublicIncident]:
        """The ongoing ones, led by those that someone has written about, and then the latest others."""
        latest = sorted(self.recent.incidents, key=lambda incident: incident.changed_at, reverse=True)
        ongoing = [incident for incident in latest if incident.ended_at is None]
        ongoing.sort(key=lambda i: (all(update.automatic for update in i.updates), _RANK[i.impact]))
        return ongoing[:ONGOING_SHOWN] + [each for each in latest if each.ended_at is not None][:ENDED_SHOWN]
