"""A ping."""

from common.hosts import ascii_host
from common.model.spec.keys import Host, IpVersion
from common.model.spec.request import MonitorRequest


class IcmpRequest(MonitorRequest, frozen=True, tag="icmp"):
    schemes = ("icmp",)
    examples = ("icmp://host",)

    host: Host
    ip_version: IpVersion | None = None

    @property
    def only_reads(self) -> bool:
        return True

    def __post_init__(self) -> None:
        ascii_host(self.host)
