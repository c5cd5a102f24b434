"""Takes one measurement of any kind.

The module named after a kind holds its probe: `tcp.py` has `TcpProbe`. A probe's constructor gets the
parameters that it names, of `network`, `connector` and `http`.
"""

import asyncio
import inspect
import pkgutil
import socket
from importlib import import_module
from typing import Protocol

from checker.evaluate.assertions import compile_expressions
from checker.measurement import CheckerError, Failure, Measurement, NoRoute, Refused, TimedOut, blame
from checker.net import kernel
from checker.net.connector import Connector
from checker.net.dns.resolver import Resolver
from checker.net.heap import keep_trimming
from checker.net.http.client import HttpClient
from checker.net.network import Network
from checker.net.stopwatch import Stopwatch
from common.descriptors import raise_descriptor_limit
from common.model.spec import KINDS, Spec
from common.settings import ProbeSettings


class _KindProbe(Protocol):
    async def measure(self, spec: Spec, stopwatch: Stopwatch, measurement: Measurement) -> None:
        """Note in `measurement` what is learned on the way, so that a Failure keeps the phases before it."""


class Probes:
    def __init__(self, settings: ProbeSettings) -> None:
        self._loop = asyncio.get_running_loop()
        network = Network(Resolver(settings.dns_servers), settings.allow_private)
        connector = Connector(network, settings.ca_file)
        # The kernel stamps packets only while some socket asks for it, and takes a moment to start.
        self._stamp_keeper = kernel.stamped_socket("", socket.SOCK_DGRAM)
        self._http = HttpClient(connector)
        self._by_kind = _make_probes(network=network, connector=connector, http=self._http)
        self._trimming = self._loop.create_task(keep_trimming())
        raise_descriptor_limit()

    async def probe(self, spec: Spec, *, keep_body: bool = False) -> Measurement:
        """Make one attempt. Raises CheckerError or Refused, with no secret in the message. Safe to cancel."""
        measurement = Measurement(wants_body=keep_body)
        stopwatch = Stopwatch(self._loop, spec.timeout, spec.degraded_after)
        try:
            try:
                if spec.assertions:
                    compile_expressions(spec.assertions)
                if (probe := self._by_kind.get(type(spec.request))) is None:
                    raise Refused(f"a monitor of kind {spec.kind} has no probe")
                await probe.measure(spec, stopwatch, measurement)
            except OSError as error:
                raise blame(error, stopwatch.doing) from None
            except MemoryError:
                raise CheckerError(f"out of memory while {stopwatch.doing}") from None
        except Refused as error:
            raise Refused(measurement.redactor(spec)(str(error))) from None
        except NoRoute as error:
            message = measurement.redactor(spec)(f"{error}; check its network")
            raise CheckerError(message, "route", sent=stopwatch.engaged) from None
        except CheckerError as error:
            raise CheckerError(
                measurement.redactor(spec)(str(error)), error.fault, sent=stopwatch.engaged
            ) from None
        except (Failure, TimedOut) as error:
            measurement.error, measurement.timed_out = str(error), isinstance(error, TimedOut)
        finally:
            own_us = stopwatch.stop()
            measurement.self_delay_us = own_us and max(0, own_us - measurement.token_us)
        return measurement

    async def close(self) -> None:
        self._trimming.cancel()
        self._http.close()
        self._stamp_keeper.close()


def _make_probes(**services: object) -> dict[type, _KindProbe]:
    """The probe for each request struct whose kind has a module here."""
    probes: dict[type, _KindProbe] = {}
    for kind in KINDS.keys() & {module.name for module in pkgutil.iter_modules(__path__)}:
        make = getattr(import_module(f"{__name__}.{kind}"), f"{kind.title()}Probe")
        probes[KINDS[kind]] = make(**{name: services[name] for name in inspect.signature(make).parameters})
    return probes
