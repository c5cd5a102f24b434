"""What a row says of each step. It is the list `steps` in the row's `timing`."""

from contextlib import suppress
from typing import Literal, cast

import msgspec

from common.model.redaction import with_variables
from common.model.results import Row
from common.model.spec import Spec
from common.model.spec.kinds.steps import StepsRequest


class StepResult(msgspec.Struct, rename="camel", kw_only=True, omit_defaults=True, gc=False):
    name: str = ""
    method: str
    url: str
    """As the monitor spells it, with `{{name}}` in the place of each captured value."""
    status: Literal["success", "error", "skipped"]
    status_code: int | None = None
    latency_us: int | None = None
    dns_us: int | None = None
    connect_us: int | None = None
    tls_us: int | None = None
    ttfb_us: int | None = None
    transfer_us: int | None = None

    def phases(self) -> dict[str, int]:
        """The microseconds of each phase that finished, in order."""
        names = ("dns", "connect", "tls", "ttfb", "transfer")
        return {name: us for name in names if (us := getattr(self, f"{name}_us")) is not None}


class _Timing(msgspec.Struct):
    steps: list[StepResult]


def steps_of(row: Row) -> list[StepResult]:
    """Empty for another kind of monitor, and for a `timing` that has an unexpected form."""
    with suppress(ValueError, RecursionError):
        if row.job_type == "steps":
            return msgspec.json.decode(row.timing or "", type=_Timing).steps
    return []


def step_label(spec: Spec, index: int) -> str:
    """How a message names a step, such as "step 2 (cart)"."""
    name = with_variables(spec, cast(StepsRequest, spec.request).steps[index].name)
    return f"step {index + 1} ({name})" if name else f"step {index + 1}"
