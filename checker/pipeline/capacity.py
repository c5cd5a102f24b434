"""How many active checks the process's limits on descriptors and memory can hold."""

import logging
import math
import resource
from collections.abc import Iterator
from pathlib import Path

from common.descriptors import raise_descriptor_limit

log = logging.getLogger(__name__)

MIB = 1 << 20
DESCRIPTORS_PER_CHECK = 2
BYTES_PER_CHECK = 100 * 1024
SPARE_DESCRIPTORS = 128
"""Left for the sinks, the queue and the databases. A further quarter of the limit is the server's."""
SPARE_BYTES = 64 * MIB
"""Left for kept bodies, waiting rows and sleeping checks."""
MOST_BUFFERED = 512 * MIB
FEWEST_FOR_MEMORY = 32
"""So few checks take too little memory for a lower cap to help."""
PROC = Path("/proc/self")
CGROUPS = Path("/sys/fs/cgroup")


class Capacity:
    """Reads the limits, and the memory in use, once: create it before checks start."""

    def __init__(self) -> None:
        descriptors = raise_descriptor_limit()
        spare = SPARE_DESCRIPTORS + descriptors // 4
        cause = f"the limit of {descriptors} file descriptors; raise it with `ulimit -n`"
        bounds = [((descriptors - spare) // DESCRIPTORS_PER_CHECK, cause)]
        self.buffer_bytes = MOST_BUFFERED
        """For all of the process's rows that have nowhere else to wait."""
        for name, limit, used in _memory_limits():
            self.buffer_bytes = min(self.buffer_bytes, max(SPARE_BYTES // 2, (limit - used) // 4))
            checks = max(FEWEST_FOR_MEMORY, (limit - used - SPARE_BYTES) // BYTES_PER_CHECK)
            bounds.append((checks, f"{name} of {limit // MIB} MiB; raise it"))
        self._checks, self._cause = min(bounds)

    def cap(self, wanted: int, checkers: int = 1, *, needed: float = math.inf) -> int:
        """The cap for each of the process's checkers. Logs a warning if it is below `wanted` and `needed`."""
        cap = max(1, min(wanted, self._checks // checkers))
        if cap < min(wanted, needed):
            each = f" in each of {checkers} regions" if checkers > 1 else ""
            log.warning(
                "running at most %d checks at once%s, not %d, because of %s", cap, each, wanted, self._cause
            )
        return cap


def _memory_limits() -> Iterator[tuple[str, int, int]]:
    """Each limit's name, its bytes, and the bytes that the process already uses of it."""
    pages = _read(PROC / "statm").split() or ["0", "0"]
    mapped, resident = (int(count) * resource.getpagesize() for count in pages[:2])
    if (limit := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        yield "the address space limit (`ulimit -v`)", limit, mapped
    for path in _cgroup_limit_files():
        if (text := _read(path).strip()).isdecimal():
            yield "the cgroup's memory limit", int(text), resident


def _cgroup_limit_files() -> Iterator[Path]:
    """The limit files of the process's cgroup and of each one above it, in cgroup v2 and v1."""
    for line in _read(PROC / "cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        own = Path(name.lstrip("/"))
        for group in (own, *own.parents):
            if not controllers:
                yield CGROUPS / group / "memory.max"
            elif "memory" in controllers.split(","):
                yield CGROUPS / "memory" / group / "memory.limit_in_bytes"


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
