"""A token bucket."""

from common.clock import SECOND, Clock


class RateLimit:
    def __init__(self, per_second: float, burst: int, clock: Clock) -> None:
        self._per_ms = per_second / SECOND
        self._burst = burst
        self._clock = clock
        self._tokens = float(burst)
        self._filled = clock()

    def allow(self) -> bool:
        now = self._clock()
        self._tokens = min(self._burst, self._tokens + max(0, now - self._filled) * self._per_ms)
        self._filled = now
        if self._tokens < 1:
            return False
        self._tokens -= 1
        return True
