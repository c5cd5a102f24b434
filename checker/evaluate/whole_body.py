"""A response's whole body as text, for a caller that runs its own assertions on it."""

from contextlib import suppress

from checker.evaluate.assertions import Evidence
from checker.evaluate.decoding import TooLarge, Undecodable, decode
from checker.evaluate.worker_pool import MAX_QUEUED, SLOW, Worker
from checker.evaluate.worker_process import Job
from checker.measurement import Measurement
from checker.net.bodies import MAX_BODY_BYTES
from common.model.spec import Spec

INLINE_BYTES = 16 * 1024
"""A larger body, once decoded, would hold up the event loop while it is searched for secrets."""

_worker = Worker(2 * MAX_BODY_BYTES, MAX_QUEUED)
"""Its own, so that no scheduled check's assertions wait behind it."""


async def whole_body(spec: Spec, measurement: Measurement) -> str | None:
    """The body with its secrets hidden, or None if it cannot be had whole. Raises CheckerError."""
    if measurement.body is None:
        return None
    if len(measurement.body) <= INLINE_BYTES:
        with suppress(TooLarge):
            return _shown(spec, measurement, INLINE_BYTES)
    texts = await _worker.run(Job(spec, measurement, 0, _in_worker, [(spec, measurement)], SLOW))
    return next(iter(texts), None)


def _in_worker(_: Evidence, response: tuple[Spec, Measurement]) -> str | None:
    with suppress(TooLarge):
        return _shown(*response, MAX_BODY_BYTES)
    return None


def _shown(spec: Spec, measurement: Measurement, limit: int) -> str | None:
    """Raises TooLarge."""
    try:
        text = decode(measurement.body or b"", measurement.headers or [], limit=limit)
    except TooLarge:
        raise
    except Undecodable:
        return None
    return measurement.redactor(spec)(text).encode(errors="replace").decode()
