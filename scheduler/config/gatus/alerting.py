"""Gatus's providers and their overrides as channels, and an endpoint's alerts as its rule."""

import re
from collections.abc import Callable, Iterable
from itertools import chain, count
from typing import NamedTuple

from common.clock import DAY, MINUTE, SECOND, parse_duration
from scheduler.config.gatus.endpoints import any_duration, duration
from scheduler.config.gatus.notes import Level, Note, Notes, note
from scheduler.config.gatus.provider_settings import NOT_SETTINGS, Provider, apprise_accepts
from scheduler.config.gatus.providers import PROVIDERS
from scheduler.config.gatus.reading import (
    Data,
    Untranslatable,
    flag,
    is_set,
    merged,
    require_valid,
    setting,
    text,
)
from scheduler.config.model import MAX_ESCALATIONS
from scheduler.config.problems import printable
from scheduler.config.schema.export import given
from scheduler.config.schema.structs import read_channel
from scheduler.config.yaml import values
from scheduler.config.yaml.section import Section, variables_in

_count = values.whole(0, 1000)


class _Alert(NamedTuple):
    channel: str | None
    failures: int | str
    recoveries: int | str
    reminder: int | str | None
    description: str


class Alerting:
    def __init__(self, documents: list[Section], context: Notes) -> None:
        self.channels: dict[str, Data] = {}
        self.notes: dict[str, list[Note]] = {}
        """By the name of a channel, or of a provider that was left out."""
        self._context = context
        self._known: dict[str, str | None] = {}
        layers: dict[str, list[Section]] = {}
        for alerting in filter(None, (top.mapping("alerting") for top in documents)):
            for name in alerting:
                if provider := alerting.mapping(name):
                    layers.setdefault(name, []).append(provider)
        self._providers = {name: merged(found) for name, found in layers.items()}
        for name, provider in self._providers.items():
            self._channel(name, name, [provider])

    def _channel(self, kind: str, name: str, layers: list[Section]) -> str | None:
        """The name of the channel with these settings, which is added if it is new."""
        section = merged(layers)
        key = repr([kind, *(item for item in section.node.items() if item[0] not in NOT_SETTINGS)])
        if key not in self._known:
            start = len(self._context.notes)
            name = next(
                each for each in chain([name], (f"{name}-{n}" for n in count(2))) if each not in self.notes
            )
            try:
                self.channels[name], self._known[key] = _convert(kind, section), name
            except Untranslatable as reason:
                note(section, None, Level.LEFT_OUT, f"the provider {kind}: {reason}")
                self._known[key] = None
            self.notes[name] = self._context.notes[start:]
            del self._context.notes[start:]
        return self._known[key]

    def _route(self, kind: str, group: str, alert: Section) -> str | None:
        if not (provider := self._providers.get(kind)):
            return None
        layers = [each for each in provider.mappings("overrides") if group and text(each, "group") == group][
            :1
        ]
        name = f"{kind}-{re.sub(r'[^a-z0-9]+', '-', group.lower())[:60]}" if layers else kind
        layers += filter(None, [alert.mapping("provider-override")])
        return self._channel(kind, name, [provider, *layers])

    def _alert(self, alert: Section, group: str) -> _Alert | None:
        kind = text(alert, "type")
        provider = self._providers.get(kind)
        layers = [layer for layer in (alert, provider and provider.mapping("default-alert")) if layer]

        def deciding(key: str) -> Section:
            return next((layer for layer in layers if layer.raw(key) is not None), alert)

        def first(key: str, convert: Callable[[str], int]) -> int | str | None:
            return next(filter(None, (setting(layer, key, convert, 0) for layer in layers)), None)

        if not flag(deciding("enabled"), "enabled", True):
            return None
        if (channel := self._route(kind, group, alert)) is None:
            why = "its provider was left out" if provider else "the file has no such provider"
            note(alert, None, Level.LEFT_OUT, f"an alert to {kind[:40]}, because {why}")
        elif not flag(deciding("send-on-resolved"), "send-on-resolved"):
            note(alert, None, Level.CHANGED, "recoveries are always announced", "send-on-resolved")
        return _Alert(
            channel,
            first("failure-threshold", _count) or 3,
            first("success-threshold", _count) or 2,
            first("minimum-reminder-interval", any_duration),
            text(deciding("description"), "description"),
        )

    def rule(self, owner: Section, endpoints: Iterable[Section], monitor: Data) -> Data:
        """The monitor's `notify` and `alert`. Thresholds are kept even if no channel is."""
        sections = (alert for endpoint in endpoints for alert in endpoint.mappings("alerts"))
        alerts = [found for alert in sections if (found := self._alert(alert, text(owner, "group")))]
        if not (alerts := [alert for alert in alerts if alert.channel] or alerts):
            return {}
        alerts.sort(key=lambda alert: alert.failures if isinstance(alert.failures, int) else 0)
        soonest, is_job = alerts[0], "heartbeat" in monitor
        waits: dict[int, list[str]] = {}
        for channel, alert in {each.channel: each for each in reversed(alerts) if each.channel}.items():
            waits.setdefault(0 if is_job else _wait(soonest, alert, monitor), []).insert(0, channel)
        notify, later = waits.pop(0, []), sorted(waits.items())
        notify += [name for _, names in later[MAX_ESCALATIONS:] for name in names]
        if later:
            note(
                owner,
                None,
                Level.CHANGED,
                "a higher threshold is an escalation, which an acknowledgement stops",
                "alerts",
            )
        if any(alert[2:4] != soonest[2:4] for alert in alerts):
            note(
                owner,
                None,
                Level.CHANGED,
                "its channels share one success threshold and one reminder",
                "alerts",
            )
        if is_job and (soonest.failures, soonest.recoveries) != (1, 1):
            note(
                owner,
                None,
                Level.CHANGED,
                "a job alerts on its first failure, and recovers on its first success",
                "alerts",
            )
        self._note_labels(owner, alerts)
        reminder = next(filter(None, (alert.reminder for alert in alerts)), None)
        rule = {
            **({} if is_job else {"failures": soonest.failures, "recoveries": soonest.recoveries}),
            "remindEvery": duration(_within_limits(reminder) if isinstance(reminder, int) else reminder),
            "escalate": [
                {"after": duration(wait), "notify": names} for wait, names in later[:MAX_ESCALATIONS]
            ],
        }
        description = printable(
            " ".join(" ".join(dict.fromkeys(alert.description for alert in alerts)).split())
        )
        return given({"description": description[:10_000], "notify": notify, "alert": given(rule)})

    def _note_labels(self, owner: Section, alerts: list[_Alert]) -> None:
        """A template has the group only among the tags, which the labels join."""
        channels = (self.channels[alert.channel] for alert in alerts if alert.channel)
        if is_set(owner, "extra-labels") and any("{{tags}}" in str(channel) for channel in channels):
            note(owner, "extra-labels", Level.CHANGED, "its alerts give these after the group's name")


def _within_limits(wait: int) -> int:
    return min(max(wait, MINUTE), 30 * DAY) // SECOND * SECOND


def _wait(soonest: _Alert, alert: _Alert, monitor: Data) -> int:
    """How long after the soonest alert this one has its failures. 0 if a variable hides that."""
    frequency = monitor.get("frequency", "1m")
    if isinstance(soonest.failures, str) or isinstance(alert.failures, str) or variables_in(frequency):
        return 0
    rounds = alert.failures - soonest.failures
    return rounds and _within_limits(rounds * parse_duration(frequency))


def _convert(kind: str, section: Section) -> Data:
    if kind not in PROVIDERS:
        raise Untranslatable("add it yourself as a webhook with a body")
    provider = Provider(section)
    channel = PROVIDERS[kind](provider)
    if channel["kind"] != "apprise":
        require_valid(read_channel, channel)
    elif not variables_in(str(channel)) and not apprise_accepts(channel["url"]):
        message = f"Apprise refuses these settings for {kind}, so nothing is sent until you correct them"
        note(section, None, Level.LEFT_OUT, message)
    if unread := provider.unread():
        note(section, None, Level.LEFT_OUT, f"settings of {kind}: {', '.join(unread)}")
    return channel
