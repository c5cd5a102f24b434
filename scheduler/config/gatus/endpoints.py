"""Gatus's endpoints and external endpoints as monitors."""

import hashlib
from collections import Counter

from common.clock import DAY, MINUTE, SECOND
from common.model.spec import MAX_TIMEOUT
from common.model.spec.kinds.heartbeat import MAX_EVERY, MIN_EVERY, TOKEN
from scheduler.config.gatus.conditions import Checks
from scheduler.config.gatus.notes import Level, note
from scheduler.config.gatus.reading import Data, Untranslatable, pairs, setting, text
from scheduler.config.gatus.requests import convert_request
from scheduler.config.schema.export import exact_duration, given
from scheduler.config.yaml import values
from scheduler.config.yaml.section import Section, variables_in

DEFAULT_TIMEOUT = 10 * SECOND
any_duration = values.duration(0, 10_000 * DAY)


def heading(endpoint: Section, kind: str) -> Data:
    name, group = text(endpoint, "name"), text(endpoint, "group")
    labels = [f"{key}={value}" for key, value in pairs(endpoint, "extra-labels").items()]
    if variables_in(name + group):
        note(endpoint, "name", Level.CHANGED, "a variable in a name or a group is shown as it is written")
    active = setting(endpoint, "enabled", values.boolean, True)
    return given(
        {
            "name": name,
            "group": group,
            "tags": [group, *labels] if group else labels,
            "kind": None if kind == "http" else kind,
            "active": None if active is True else active,
        }
    )


def duration(value: int | str | None) -> str | None:
    return exact_duration(value) if isinstance(value, int) else value


def frequency(endpoint: Section, default: int) -> str | None:
    wanted = setting(endpoint, "interval", any_duration, 0) or default
    if isinstance(wanted, str):
        note(endpoint, "interval", Level.DETAIL, "the variable must be 30s, or whole minutes up to 24h")
        return wanted
    nearest = 30 * SECOND if wanted < 45 * SECOND else min(round(wanted / MINUTE) * MINUTE, DAY)
    if nearest != wanted:
        message = "the nearest frequency is used: 30s, or whole minutes up to 24h"
        note(endpoint, "interval", Level.CHANGED, message, f"interval: {exact_duration(wanted)}")
    return None if nearest == MINUTE else exact_duration(nearest)


def timeout(endpoint: Section) -> int | str:
    client = endpoint.mapping("client")
    wanted = (setting(client, "timeout", any_duration, 0) if client else 0) or DEFAULT_TIMEOUT
    if isinstance(wanted, int) and wanted > MAX_TIMEOUT:
        note(endpoint, "client", Level.CHANGED, "a timeout is at most 5m")
        return MAX_TIMEOUT
    return wanted


def degraded_after(slow: int | str | None, limit: int | str) -> str | None:
    """None if the timeout comes first anyway."""
    return None if isinstance(slow, int) and isinstance(limit, int) and slow >= limit else duration(slow)


def convert_endpoint(endpoint: Section) -> Data:
    """Raises Untranslatable."""
    kind, request = convert_request(endpoint)
    checks, limit = Checks(endpoint, kind, request), timeout(endpoint)
    if not checks.has_purpose:
        note(endpoint, None, Level.INACTIVE, "what its conditions watch cannot be checked")
    return heading(endpoint, kind) | given(
        {
            "frequency": frequency(endpoint, MINUTE),
            "timeout": None if limit == DEFAULT_TIMEOUT else duration(limit),
            "degradedAfter": degraded_after(checks.slow_after, limit),
            "request": request,
            "assertions": checks.assertions,
        }
    )


def convert_job(endpoint: Section, uses: Counter[str]) -> Data:
    """An external endpoint. `uses` counts the jobs that have each token. Raises Untranslatable."""
    if not (token := text(endpoint, "token")):
        raise Untranslatable("it has no token")
    note(endpoint, None, Level.CHANGED, "the job must now call /heartbeat/TOKEN, or /heartbeat/TOKEN/fail")
    is_variable = bool(variables_in(token))
    if uses[token] > 1 or not (is_variable or TOKEN.fullmatch(token)):
        digest = hashlib.sha256(f"{endpoint.path} {token}".encode()).hexdigest()
        token = f"{token}.{digest[:16]}" if is_variable else digest[:32]
        note(
            endpoint,
            "token",
            Level.CHANGED,
            "the job has a new token, since its own is shared, short or unfit for a URL",
        )
    elif is_variable:
        note(endpoint, "token", Level.DETAIL, "the variable must hold 16 to 200 letters, digits or ._~+=-")
    heartbeat = endpoint.mapping("heartbeat")
    every = setting(heartbeat, "interval", any_duration, 0) if heartbeat else 0
    if not every:
        note(endpoint, None, Level.CHANGED, "a job without an interval is late after 366 days")
        every = MAX_EVERY
    elif isinstance(every, int) and not MIN_EVERY <= every <= MAX_EVERY:
        note(endpoint, "heartbeat", Level.CHANGED, "a job's interval is from 30s to 366 days")
        every = min(max(every, MIN_EVERY), MAX_EVERY)
    return heading(endpoint, "heartbeat") | {"heartbeat": {"every": duration(every), "token": token}}
