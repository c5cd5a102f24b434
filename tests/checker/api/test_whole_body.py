"""openstatus's client of `/ping` runs its assertions on the `body` of the reply."""

import gzip
import json

from checker.evaluate import whole_body, worker_pool
from checker.net.bodies import MAX_BODY_BYTES
from common.clock import wall_clock
from tests.support.targets import HttpTarget, response

SECRET = "k3y&0123456789"


def document(items):
    text = json.dumps({"items": ["é"] * items, "echo": SECRET, "last": "the end"}, ensure_ascii=False)
    return text.replace("&", "\\u0026").encode()


async def test_small_large_and_compressed_bodies_come_whole_and_without_secrets(api, monkeypatch):
    monkeypatch.setattr(worker_pool, "_quick", None)  # Scheduled checks keep theirs to themselves.
    assert len(document(1000)) < whole_body.INLINE_BYTES
    replies = {
        "/1000": response(body=document(1000)),
        "/500000": response(body=document(500_000)),
        "/20000": response(body=gzip.compress(document(20_000)), headers={"Content-Encoding": "gzip"}),
    }
    with HttpTarget(lambda request: replies[request.path]) as target:
        for path in replies:
            _, reply = await api.post("/ping/ams", {"url": target.url(path), "headers": {"X-Key": SECRET}})
            body = json.loads(reply["body"])
            assert (body["items"], body["last"]) == (["é"] * int(path[1:]), "the end")
            assert "0123456789" not in reply["body"]


async def test_a_body_that_cannot_be_whole_is_an_excerpt_and_so_is_a_stored_one(api):
    bomb = gzip.compress(b"x" * (MAX_BODY_BYTES + 1), 1)
    replies = {
        "/huge": response(body=b"x" * (MAX_BODY_BYTES + 1)),
        "/inflates": response(body=bomb, headers={"Content-Encoding": "gzip"}),
        "/stored": response(body=b"x" * 5000),
    }
    with HttpTarget(lambda request: replies[request.path]) as target:
        for path in replies:
            route = "/checker/http?data=true" if path == "/stored" else "/ping/ams"
            check = {
                "url": target.url(path),
                "monitorId": "1",
                "trigger": "api",
                "cronTimestamp": wall_clock(),
            }
            _, reply = await api.post(route, check)
            assert (reply["status"], reply["body"]) == (200, "x" * 1023 + "…")
