"""Queues, chosen by name. Each is imported only when it is used."""

from importlib import import_module

from common.errors import BadInput
from common.settings import QueueSettings
from common.transports.base import Transport

TRANSPORTS = {
    "pubsub": "PubSubTransport",
    "nats": "NatsTransport",
    "cloudtasks": "CloudTasksTransport",
    "local": "LocalTransport",
}
"""From a transport's name, which is also its module's, to its class."""


def open_transport(name: str, settings: QueueSettings) -> Transport:
    """Check the settings and return the transport. It connects when first used."""
    try:
        module = import_module(f"{__name__}.{name}")
    except ModuleNotFoundError as error:
        raise BadInput(
            f"the {name} transport needs {error.name}: install farcheck's [{name}] extra"
        ) from None
    transport: Transport = getattr(module, TRANSPORTS[name])(settings)
    return transport
