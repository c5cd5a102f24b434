"""An applied set, as it is sent and stored: with variables, PEM files and defaults already worked in.

Nothing here is expanded or opened, so a set cannot read the scheduler's environment or disk. These structs
are a stored format. Add a field only with a default, and never rename one.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date, time
from typing import Annotated
from urllib.parse import unquote
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Meta, Raw

from common.clock import DAY, MINUTE
from common.errors import BadInput
from common.model.packs import MAX_SPEC_BYTES, encode_spec
from common.model.spec import Spec
from common.model.spec.keys import Wire
from scheduler.config.calendars import Calendar, OneOff, Recurring, Schedule, Spans, SpecialDays
from scheduler.config.channels import Apprise, Channel
from scheduler.config.model import AlertRule, Config, Monitor
from scheduler.config.problems import printable
from scheduler.config.schema.status_page import link_url, logo_url
from scheduler.config.yaml import values
from scheduler.config.yaml.values import BadValue

MAX_BYTES = 256 * 2**20
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
_APPRISE_FILE = re.compile(r"[?&;][\s+]*(template|keyfile|subfile|pgp\w*)[\s+]*=")
_TEMPLATE_IS_AN_ID = frozenset({"onesignal", "pushplus", "sendgrid", "sendpulse", "whatsapp"})
_ON_THE_MACHINE = frozenset({"macosx", "swiftdialog", "dialog", "vapid"})
"""Apprise services that run a program or open a file whatever the URL's options are."""


class SetMonitor(Wire, frozen=True):
    """A monitor that names its calendars, which may belong to another source and change without it."""

    spec: Spec
    name: Annotated[str, Meta(max_length=500)]
    regions: tuple[str, ...] = ()
    description: Annotated[str, Meta(max_length=10_000)] = ""
    active: bool = True
    public: bool = False
    tags: tuple[str, ...] = ()
    notify: tuple[str, ...] = ()
    alert: AlertRule = AlertRule()
    depends_on: tuple[str, ...] = ()
    hours: str | None = None
    calendars: tuple[str, ...] = ()
    """Those whose maintenance applies, which includes that of `hours`."""
    slo: Annotated[float, Meta(gt=0, le=100)] | None = None
    group: Annotated[str, Meta(max_length=500)] = ""


class SetDays(Wire, frozen=True):
    first: date
    last: date
    spans: Spans
    yearly: bool = False


class SetWindow(Wire, frozen=True):
    start: time
    duration: Annotated[int, Meta(ge=MINUTE, le=31 * DAY)]
    weekdays: tuple[int, ...] | None = None
    week: int | None = None
    month_day: int | None = None


class SetCalendar(Wire, frozen=True):
    timezone: str
    hours: Annotated[tuple[Spans, ...], Meta(min_length=7, max_length=7)]
    exceptions: tuple[SetDays, ...] = ()
    maintenance: tuple[tuple[int, int] | SetWindow, ...] = ()
    """A pair is the start and end of a window that happens once."""


class SetContent(Wire, frozen=True):
    """What `farcheck apply` makes of monitor files."""

    monitors: dict[str, Raw] = msgspec.field(default_factory=dict)
    """Each is a SetMonitor. They stay encoded so that only those that have changed need decoding."""
    channels: dict[str, Channel] = msgspec.field(default_factory=dict)
    calendars: dict[str, SetCalendar] = msgspec.field(default_factory=dict)
    fleet_notify: tuple[str, ...] = ()
    fleet_keys: tuple[str, ...] = ()
    """As in Config. Without `fleet.notify` here, `fleet_notify` is only this set's default."""
    heartbeat_url: str = ""
    status_title: str = ""
    status_logo: str = ""
    status_link: str = ""


@dataclass(frozen=True)
class AppliedSet:
    """A set that has been decoded and found sound in itself."""

    content: SetContent = field(default_factory=SetContent, repr=False)
    monitors: Mapping[str, SetMonitor] = field(default_factory=dict, repr=False)
    calendars: Mapping[str, Calendar] = field(default_factory=dict)


_decode_monitor = msgspec.json.Decoder(SetMonitor).decode


def check_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise BadInput("a set's name is 1 to 64 letters, digits and . _ -, and starts with a letter or digit")
    return name


def content_of(config: Config) -> SetContent:
    """The set for files that were loaded with `as_set`."""
    names = {id(each): name for name, each in {**config.calendars, **config.borrowed_calendars}.items()}

    def encode(m: Monitor) -> Raw:
        schedule = m.schedule or Schedule()
        hours = names[id(schedule.hours)] if schedule.hours else None
        calendars = tuple(names[id(each)] for each in schedule.maintenance)
        shown = (m.name, m.regions, m.description, m.active, m.public, m.tags)
        monitor = SetMonitor(
            m.spec, *shown, m.notify, m.alert, m.depends_on, hours, calendars, m.slo, m.group
        )
        return Raw(msgspec.json.encode(monitor))

    return SetContent(
        {key: encode(monitor) for key, monitor in config.monitors.items()},
        dict(config.channels),
        {name: stored_calendar(calendar) for name, calendar in config.calendars.items()},
        config.fleet_notify,
        tuple(sorted(config.fleet_keys)),
        config.heartbeat_url,
        config.status_title,
        config.status_logo,
        config.status_link,
    )


def monitor_of(m: SetMonitor, source: str, schedule: Schedule | None) -> Monitor:
    shown = (m.name, m.regions, m.description, m.active, m.public, m.tags)
    return Monitor(m.spec, *shown, m.notify, m.alert, m.depends_on, schedule, source, m.slo, m.group)


def read_set(content: SetContent, before: AppliedSet) -> AppliedSet:
    """Decode and check a set, reusing the monitors that it shares with another. Raises BadInput."""
    monitors, calendars, old, subject = {}, {}, before.content.monitors, "the set"
    try:
        for name in (*content.channels, *content.calendars):
            values.identifier(name)
        for url, check in (
            (content.heartbeat_url, values.web_url),
            (content.status_logo, logo_url),
            (content.status_link, link_url),
        ):
            if url and check(url) != url:
                raise ValueError("a URL has white space around it")
        for name, calendar in content.calendars.items():
            subject = f"calendar {name}"
            calendars[name] = calendar_of(calendar)
        for key, encoded in content.monitors.items():
            subject = f"monitor {key}"
            monitors[key] = before.monitors[key] if old.get(key) == encoded else _monitor(key, encoded)
    except (BadValue, ValueError, KeyError, OSError, RecursionError) as error:
        advice = "use the same release of farcheck as the scheduler"
        raise BadInput(printable(f"{subject} is not valid ({error}); {advice}")) from None
    return AppliedSet(content, monitors, calendars)


def _monitor(key: str, encoded: Raw) -> SetMonitor:
    monitor = _decode_monitor(encoded)
    if values.identifier(key) != monitor.spec.id:
        raise ValueError("its spec has another id")
    if len(encoded) > MAX_SPEC_BYTES and len(encode_spec(monitor.spec)) > MAX_SPEC_BYTES:
        raise ValueError(f"it passes the limit of {MAX_SPEC_BYTES} bytes")
    if tuple(dict.fromkeys(map(values.region, monitor.regions))) != monitor.regions:
        raise ValueError("it repeats a region")
    values.frequency(str(monitor.spec.interval))
    return monitor


def channels_that_read_files(content: SetContent) -> Iterator[str]:
    """The names of the Apprise channels that would open a file on the scheduler."""
    for name, channel in content.channels.items():
        if isinstance(channel, Apprise):
            url = unquote(channel.url).lower()
            schemes, options = set(re.findall(r"(\w+)://", url)), set(_APPRISE_FILE.findall(url))
            harmless = {"template"} if schemes <= _TEMPLATE_IS_AN_ID else set()
            if options - harmless or schemes & _ON_THE_MACHINE:
                yield name


def stored_calendar(calendar: Calendar) -> SetCalendar:
    def window(each: OneOff | Recurring) -> tuple[int, int] | SetWindow:
        if isinstance(each, OneOff):
            return each.start, each.end
        weekdays = None if each.weekdays is None else tuple(sorted(each.weekdays))
        return SetWindow(each.start, each.duration, weekdays, each.week, each.month_day)

    days = tuple(SetDays(each.first, each.last, each.spans, each.yearly) for each in calendar.special)
    return SetCalendar(str(calendar.zone), calendar.week, days, tuple(map(window, calendar.maintenance)))


def calendar_of(stored: SetCalendar) -> Calendar:
    def window(each: tuple[int, int] | SetWindow) -> OneOff | Recurring:
        if isinstance(each, tuple):
            return OneOff(*each)
        weekdays = None if each.weekdays is None else frozenset(each.weekdays)
        return Recurring(each.start, each.duration, weekdays, each.week, each.month_day)

    days = tuple(SpecialDays(each.first, each.last, each.spans, each.yearly) for each in stored.exceptions)
    return Calendar(ZoneInfo(stored.timezone), stored.hours, days, tuple(map(window, stored.maintenance)))
