import httpx

from tests.support.programs import Program
from tests.support.targets import HttpTarget
from tests.support.waiting import eventually, reserved_port


async def test_up_starts_with_no_file_and_checks_what_is_added(tmp_path):
    port = reserved_port()
    up = Program(tmp_path, "up", ["up"], {"PORT": port, "DASHBOARD_TOKEN": "token"})
    try:
        with HttpTarget() as target:
            await eventually(lambda: up.said("add the first in the dashboard"), 60)
            text = f"monitors: {{shop: {{request: {{url: '{target.url()}'}}}}}}"
            async with httpx.AsyncClient(headers={"Authorization": "Bearer token"}, timeout=60) as client:
                added = await client.post(f"http://127.0.0.1:{port}/api/monitors", json={"yaml": text})
            added.raise_for_status()
            await eventually(lambda: up.said("shop (local)"), 60)
            assert target.requests
    finally:
        up.kill()
