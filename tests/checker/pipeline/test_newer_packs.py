"""A pack from a scheduler that knows more kinds and keys than the checker does."""

import pytest

from common.model import packs
from tests.checker.pipeline.rig import running_checker
from tests.support.virtual import pack_of, spec, until, virtual


@pytest.mark.parametrize(
    "request_", [b'{"kind":"quic","host":"a.test"}', b'{"kind":"tcp","host":"a.test","port":1,"hops":2}']
)
@virtual
async def test_a_check_that_is_too_new_is_set_aside_and_the_rest_run(request_):
    async with running_checker() as rig:
        rig.deliver(pack_of([spec("a"), b'{"id":"new","request":%b}' % request_, spec("b")]))
        await until(5)
    assert rig.outcomes == {"a": "success", "new": "invalid", "b": "success"}
    [(_, reason)] = rig.dead_letters
    assert reason.startswith("new: ") and reason.endswith("upgrade it")
    assert packs.with_remedy(reason) == reason


def test_the_reason_of_a_released_checker_gains_the_remedy():
    assert packs.with_remedy("rpc: invalid check: Invalid value - at `$.request.kind`").endswith("upgrade it")
    damaged = "rpc: invalid check: Expected `int`, got `str` - at `$.request.port`"
    assert packs.with_remedy(damaged) == damaged
