"""Prints one row with a bar for each phase."""

import click
import msgspec

from common.clock import DAY, iso
from common.model.results import Json, Row
from common.model.step_results import steps_of
from common.words import counted
from farcheck.output import milliseconds, outcome_line, say

WIDTH = 40
_PHASES = {"dns": "DNS", "connect": "connect", "tls": "TLS", "ttfb": "first byte", "transfer": "transfer"}


def print_waterfall(row: Row) -> None:
    status = f"  HTTP {row.status_code}" if row.status_code else ""
    name = f"{row.url}{status}  from {row.region}"
    click.echo(outcome_line(row.request_status, name, row.latency_us, None))
    if row.message:
        say(f"  {row.message}")
    if row.job_type == "steps":
        print_steps(row)
    else:
        _print_phases(row)
    if row.self_delay_us is not None:
        say(f"  {'own delay':<12}{milliseconds(row.self_delay_us):>10}  (kept out of the figures above)")
    for label, text in _details(row):
        say(f"  {label:<12}{text}")


def _print_phases(row: Row) -> None:
    phases = {label: us for name, label in _PHASES.items() if (us := getattr(row, f"{name}_us")) is not None}
    total, before = sum(phases.values()), 0
    for label, us in phases.items():
        note = "  (not in the latency above)" if label == "transfer" else ""
        click.echo(f"  {label:<12}{milliseconds(us):>10}  {_bar(before, us, total)}{note}")
        before += us


def print_steps(row: Row) -> None:
    """Print each step with its phases, all to one scale. Prints nothing for another kind of monitor."""
    steps = steps_of(row)
    total, before = sum(us for step in steps for us in step.phases().values()), 0
    for number, step in enumerate(steps, 1):
        ending = {"success": "", "error": "  FAILED", "skipped": "  not run"}[step.status]
        status = f"  HTTP {step.status_code}" if step.status_code else ""
        title = f"  {number}. {step.name + '  ' if step.name else ''}{step.method} {step.url}{status}{ending}"
        say(title, colour="red" if step.status == "error" else None)
        for name, us in step.phases().items():
            click.echo(f"     {_PHASES[name]:<11}{milliseconds(us):>10}  {_bar(before, us, total)}")
            before += us


def _bar(before: int, us: int, total: int) -> str:
    scale = WIDTH / max(total, 1)
    return click.style(
        " " * min(round(before * scale), WIDTH - 1) + "█" * max(1, round(us * scale)), fg="cyan"
    )


def _details(row: Row) -> list[tuple[str, str]]:
    details = [("address", row.address)] if row.address else []
    if row.certificate_expires:
        left, date = row.certificate_expires - row.timestamp, iso(row.certificate_expires)[:10]
        end = f"expired {date}" if left < 0 else f"expires {date} ({counted(left // DAY, 'day')})"
        issuer = f", issued by {row.certificate_issuer}" if row.certificate_issuer else ""
        details.append(("certificate", end + issuer))
    for kind, values in msgspec.json.decode(row.records or "{}").items():
        details += [(kind, value) for value in values]
    assertions: list[Json] = msgspec.json.decode(row.assertions or "[]")
    for a in assertions:
        rule = " ".join(str(a[part]) for part in ("kind", "key", "compare", "target") if a.get(part))
        word = "passed" if a["passed"] else "warning" if a.get("severity") == "warning" else "FAILED"
        details.append((word, f"step {a['step']}: {rule}" if "step" in a else rule))
    return details
