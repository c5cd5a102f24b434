"""A heartbeat monitor's job: its schedule, when it is next due, and its recent calls."""

from dataclasses import dataclass

from msgspec import Struct

from common.model.spec import Spec
from scheduler.jobs.service import Jobs
from scheduler.state.jobs import Call
from scheduler.web.api.endpoint import ApiEndpoint, found


class JobView(Struct, rename="camel", kw_only=True):
    every: int | None
    cron: str | None
    timezone: str | None
    grace: int
    due: int | None
    """When the next call is expected. Null while the monitor is paused, like `deadline`."""
    deadline: int | None
    """When it counts as missed, or the run that has started as never ending."""
    running_since: int | None
    last_ended: int | None
    url: str
    """What the job calls. In the token's place is the variable that the file takes it from, or `<token>`."""
    calls: list[Call]


@dataclass
class JobsApi:
    jobs: Jobs
    public_url: str

    def endpoints(self) -> list[ApiEndpoint]:
        return [ApiEndpoint("GET", "/api/monitors/{id}/heartbeat", "viewer", self.get_heartbeat)]

    async def get_heartbeat(self, id: str) -> JobView:
        """When a heartbeat monitor's job is next due, and its recent calls, newest first.

        Durations are in milliseconds.
        """
        return found(await self.view(id), "heartbeat monitor")

    async def view(self, id: str) -> JobView | None:
        if (job := self.jobs.get(id)) is None:
            return None
        calls = await self.jobs.calls(id)
        request, state, active = job.request, job.state, job.monitor.active
        return JobView(
            every=request.every,
            cron=request.cron or None,
            timezone=(request.timezone or "UTC") if request.cron else None,
            grace=request.grace_period,
            due=state.due if active else None,
            deadline=job.deadline if active else None,
            running_since=state.running_since or None,
            last_ended=state.ended or None,
            url=f"{self.public_url.rstrip('/')}/heartbeat/{_stand_in(job.monitor.spec, request.token)}",
            calls=calls,
        )


def _stand_in(spec: Spec, token: str) -> str:
    return next((f"${name}" for name, value in spec.secrets if value.strip() == token), "<token>")
