"""Reads times and durations as people write them, and refuses any that could mean two things."""

import calendar
import re
from datetime import UTC, date, datetime, time, timedelta, tzinfo

from common.clock import SECOND, parse_duration
from common.errors import BadInput
from common.zones import parse_zone
from scheduler.config.calendars import epoch_ms

_EXAMPLES = "22:00, tomorrow 2am, 2h ago, in 15m or 2031-05-04 22:00 Europe/Berlin"
_UNIT_WORDS = re.compile(r"(?<=[\d ])(?:(s)ec(?:ond)?|(m)in(?:ute)?|(h)(?:ou)?r|(d)ay)s?\b")
_CLOCK = re.compile(
    r"(?:^|[ t])(?:at )?(?P<hour>\d\d?)"
    r"(?::(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))?)? ?(?P<half>[ap]m)?$"
)
_OFFSET = re.compile(r"(?:(?<=[\dm ])(?:z|utc|gmt)|(?:utc|gmt)?(?P<hours>[+-]\d\d?):?(?P<minutes>\d\d)?)$")
_NEARBY_DAYS = {"yesterday": -1, "today": 0, "tonight": 0, "tomorrow": 1}
_WEEKDAYS = [name.lower() for name in calendar.day_name]
_MONTHS = [name.lower() for name in calendar.month_name]


class _Ambiguous(Exception):
    pass


def read_duration(text: str) -> int:
    """Raises BadInput."""
    try:
        return _duration(text.lower())
    except ValueError:
        raise BadInput(f"{text!r} is not a duration; give it a unit, like 30m, 2h or 1h30m") from None


def read_time(text: str, now: int, zone: str | None) -> int:
    """`zone` is for a time that names none. Raises BadInput."""
    try:
        return _time(" ".join(text.replace(",", " ").split()), now, zone)
    except _Ambiguous as why:
        raise BadInput(f"{text!r} is ambiguous: {why}") from None
    except (ValueError, OverflowError):
        raise BadInput(f"{text!r} is not a time; write it like {_EXAMPLES}") from None


def _duration(text: str) -> int:
    if not re.search(r"[a-z]", text):
        raise ValueError("no unit")
    return parse_duration(_abbreviated(text))


def _abbreviated(duration: str) -> str:
    return _UNIT_WORDS.sub(lambda word: word[word.lastindex or 0], duration)


def _time(text: str, now: int, default_zone: str | None) -> int:
    if (at := _relative(text.lower(), now)) is not None:
        return at
    words, zone = _split_zone(text)
    if not (found := _CLOCK.search(words)) or not (found["minute"] or found["half"]):
        raise _why_no_clock(words)
    if zone is None:
        if not default_zone:
            raise _Ambiguous("it has no time zone; end it with Z, an offset such as +02:00, or Europe/Berlin")
        zone = parse_zone(default_zone)
    clock, local = _clock(found), datetime.fromtimestamp(now // SECOND, zone)
    return _instant(datetime.combine(_day(words[: found.start()].strip(), clock, local), clock, zone))


def _relative(text: str, now: int) -> int | None:
    if text == "now":
        return now
    if found := re.fullmatch(r"(?:now ?)?-(.+)|(.+) ago", text):
        return now - _duration(found[1] or found[2])
    if found := re.fullmatch(r"(?:now ?)?\+(.+)|in (.+)", text):
        return now + _duration(found[1] or found[2])
    return None


def _split_zone(text: str) -> tuple[str, tzinfo | None]:
    """Return the words before the zone, in lower case, and the zone."""
    rest, _, last = text.rpartition(" ")
    if re.fullmatch(r"[A-Za-z]+/[\w/+-]+", last):
        return rest.lower(), parse_zone(last)
    text = text.lower()
    if (found := _OFFSET.search(text)) and re.search(r":|[ap]m", rest := text[: found.start()].strip()):
        offset = f"{found['hours'][0]}{found['hours'][1:]:0>2}{found['minutes'] or '00'}" if found[1] else "Z"
        return rest, datetime.strptime(offset, "%z").tzinfo or UTC
    return text, None


def _why_no_clock(words: str) -> Exception:
    if re.search(r"(:\d\d|[ap]m) [a-z]{2,4}t$", words):
        return _Ambiguous("zones share abbreviations; give an offset such as +02:00, or Europe/Berlin")
    if re.fullmatch(r"(\d+ ?[smhd] ?)+", _abbreviated(words)):
        return _Ambiguous(f"write '{words} ago' or 'in {words}'")
    _day(words, time.max, datetime.now(UTC))  # Raises if it is no day either.
    return _Ambiguous("it needs a time of day, like 22:00") if words else ValueError("empty")


def _clock(found: re.Match[str]) -> time:
    hour = int(found["hour"])
    if found["half"]:
        if not 1 <= hour <= 12:
            raise ValueError("not on the 12-hour clock")
        hour = hour % 12 + 12 * (found["half"] == "pm")
    return time.fromisoformat(f"{hour:02}:{found['minute'] or '00'}:{found['second'] or '00'}")


def _day(words: str, clock: time, now: datetime) -> date:
    today, has_passed = now.date(), clock < now.time().replace(second=0)
    if not words:
        if has_passed:
            raise _Ambiguous("that time has passed today; put today or tomorrow before it")
        return today
    if words == "tonight" and clock.hour < 12:
        raise _Ambiguous("write today or tomorrow, and use the 24-hour clock")
    if words in _NEARBY_DAYS:
        return today + timedelta(_NEARBY_DAYS[words])
    if re.fullmatch(r"\d\d?[/.-]\d\d?([/.-]\d{2,4})?\.?", words):
        raise _Ambiguous("either number could be the month; write the date like 2031-05-04")
    if found := re.fullmatch(r"(\d{4})[/-](\d\d?)[/-](\d\d?)", words):
        return date(*map(int, found.groups()))
    if found := re.fullmatch(r"(last |next )?([a-z]{3,})", words):
        ahead = (_position(found[2], _WEEKDAYS) - today.weekday()) % 7
        if found[1] == "next " or (not found[1] and not ahead and has_passed):
            raise _Ambiguous("it could be in this week or the next; give the date")
        return today + timedelta(ahead - 7 * bool(found[1]))
    return _named_date(words, today)


def _named_date(words: str, today: date) -> date:
    """Read `4 May 2031` or `May 4th`. Without a year it is the nearest such day."""
    day, month = r"(?P<day>\d\d?)(?:st|nd|rd|th)?", "(?P<month>[a-z]{3,})"
    for pattern in (f"{day} {month}", f"{month} {day}"):
        if found := re.fullmatch(pattern + r"(?: (?P<year>\d{4}))?", words):
            number = _position(found["month"], _MONTHS)
            nearest = today.year - round((number - today.month) / 12)
            return date(int(found["year"] or nearest), number, int(found["day"]))
    raise ValueError("not a date")


def _position(word: str, names: list[str]) -> int:
    return [name.startswith(word) for name in names].index(True)


def _instant(moment: datetime) -> int:
    first, second = epoch_ms(moment), epoch_ms(later := moment.replace(fold=1))
    if first < second:
        raise _Ambiguous(f"clocks go back, so it comes twice; end it with {moment:%z} or {later:%z}")
    if first > second:
        raise _Ambiguous("clocks go forward and skip it; give a time before or after")
    return first
