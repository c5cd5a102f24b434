"""Races sockets that start one after another: for connections, DNS queries and echo requests."""

import errno
import socket
from collections.abc import Callable, Sequence
from time import monotonic_ns
from typing import ClassVar, TypeVar

from checker.measurement import Failure, NoRoute, blame
from checker.net import kernel
from checker.net.stopwatch import Stopwatch

Endpoint = tuple[str, int]
_NO_ROUTE = {4: {errno.ENETUNREACH}, 6: {errno.ENETUNREACH, errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT}}


class Contender:
    """One socket's part in a race."""

    kind: ClassVar[int] = socket.SOCK_DGRAM
    sock: socket.SocketType

    def __init__(self, stopwatch: Stopwatch, endpoint: Endpoint) -> None:
        self.stopwatch = stopwatch
        self.endpoint = endpoint
        self.origin = 0
        self.listening = False
        self.look_again: int | None = None
        """A moment at which to poll even if nothing has arrived."""

    def protocol(self) -> int:
        return 0

    def begin(self) -> None:
        """Resume the stopwatch and send."""
        raise NotImplementedError

    def poll(self) -> int | None:
        """The moment of success, or None for not yet. Raises Failure or OSError."""
        raise NotImplementedError

    def listen(self, callback: Callable[[], None]) -> None:
        """Call back when a datagram has come, or when a TCP socket can be written to."""
        loop = self.stopwatch.loop
        (loop.add_writer if self.kind == socket.SOCK_STREAM else loop.add_reader)(
            self.sock.fileno(), callback
        )
        self.listening = True

    def unlisten(self) -> None:
        if self.listening:
            loop = self.stopwatch.loop
            (loop.remove_writer if self.kind == socket.SOCK_STREAM else loop.remove_reader)(
                self.sock.fileno()
            )
            self.listening = False

    def close(self) -> None:
        self.unlisten()
        self.sock.close()


T = TypeVar("T", bound=Contender)


async def race(
    stopwatch: Stopwatch, endpoints: Sequence[Endpoint], make: Callable[[Endpoint], T], gap: int
) -> T:
    """Start a contender every `gap` ns, or as soon as one fails. The caller closes the winner."""
    running: list[T] = []
    failures: list[Failure] = []
    started = 0
    due: int | None = None
    try:
        while True:
            failed = len(failures)
            if started < len(endpoints) and due is None:
                _start(make(endpoints[started]), running, failures)
                started += 1
                due = stopwatch.origin + stopwatch.spent + gap
            looked = monotonic_ns()
            if winner := _poll(running, failures):
                return winner
            if started == len(endpoints):
                if not running:
                    raise min(failures, key=lambda failure: isinstance(failure, NoRoute))
                due = None
            elif not running or len(failures) > failed:
                due = None
                continue
            elif due is not None and looked >= due:
                stopwatch.silent_until(due)
                stopwatch.reach(due)
                due = None
                continue
            stopwatch.silent_until(looked)
            until = due
            for each in running:
                if each.look_again and (until is None or each.look_again < until):
                    until = each.look_again
            await stopwatch.wait(until)
    finally:
        for loser in running:
            loser.close()


def _start(new: T, running: list[T], failures: list[Failure]) -> None:
    address = new.endpoint[0]
    try:
        new.sock = kernel.stamped_socket(address, new.kind, new.protocol())
        try:
            new.begin()
        except BaseException:
            new.sock.close()
            raise
    except OSError as error:
        # Nothing has been sent yet, so these errors come from our own routing table.
        version = 6 if ":" in address else 4
        if error.errno in _NO_ROUTE[version]:
            failures.append(NoRoute(f"this checker has no IPv{version} route to {address}"))
        else:
            failures.append(_failure(error, new.stopwatch))
    else:
        new.origin = new.stopwatch.origin
        running.append(new)


def _poll(running: list[T], failures: list[Failure]) -> T | None:
    for each in tuple(running):
        stopwatch = each.stopwatch
        try:
            moment = each.poll()
        except (OSError, Failure) as error:
            failures.append(_failure(error, stopwatch))
            running.remove(each)
            each.close()
            stopwatch.reach(monotonic_ns())
            continue
        if moment is not None:
            # A delay in starting later contenders did not hold this one up.
            stopwatch.origin = each.origin
            stopwatch.reach(moment)
            each.unlisten()
            running.remove(each)
            return each
        if not each.listening:
            each.listen(stopwatch.wake)
    return None


def _failure(error: OSError | Failure, stopwatch: Stopwatch) -> Failure:
    blamed = blame(error, stopwatch.doing) if isinstance(error, OSError) else error
    if isinstance(blamed, Failure):
        return blamed
    raise blamed
