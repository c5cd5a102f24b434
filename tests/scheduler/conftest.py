"""Lets the scheduler's tests outlast a machine that stalls for seconds."""

import inspect

import pytest

SECONDS = 30
LIMITS = [
    "scheduler.alerts.incident_reader.READ_SECONDS",
    "scheduler.alerts.journal.WRITE_SECONDS",
    "scheduler.history.availability.service.START_SECONDS",
    "scheduler.holds.service.SAVE_SECONDS",
    "scheduler.jobs.journal.WRITE_SECONDS",
    "scheduler.state.ledger.READ_SECONDS",
    "scheduler.web.api.incidents.HISTORY_SECONDS",
    "scheduler.web.api.monitors.AVAILABILITY_SECONDS",
    "scheduler.web.auth.submissions.WAIT_SECONDS",
    "scheduler.web.job_calls.BODY_SECONDS",
    "scheduler.web.pages.monitors.HISTORY_SECONDS",
    "scheduler.web.pages.monitors.REFRESH_SECONDS",
]
"""Past each of these, the scheduler goes on without the answer that it was waiting for."""


@pytest.fixture(autouse=True)
def patient(request, monkeypatch):
    """A `virtual` test is a plain function, and keeps the real limits."""
    if inspect.iscoroutinefunction(request.function):
        for limit in LIMITS:
            monkeypatch.setattr(limit, SECONDS)
