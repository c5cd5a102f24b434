"""What a certificate says: its subject, its issuer, its dates and the hosts that it is for."""

import re
import sys
from datetime import UTC, datetime
from functools import partial
from ipaddress import ip_address

from OpenSSL import crypto

from checker.measurement import Certificate
from common.clock import SECOND
from common.hosts import ip_literal

_PEM = re.compile(r"-----BEGIN ((?:TRUSTED |X509 )?CERTIFICATE)-----(.*?)-----END \1-----", re.DOTALL)
_NEEDS_QUOTES = re.compile(r"[,+<>;]|^[ #]| $")
_ATTRIBUTES = {
    "2.5.4.3": "CN",
    "2.5.4.5": "serialNumber",
    "2.5.4.6": "C",
    "2.5.4.7": "L",
    "2.5.4.8": "ST",
    "2.5.4.9": "street",
    "2.5.4.10": "O",
    "2.5.4.11": "OU",
    "2.5.4.15": "businessCategory",
    "2.5.4.17": "postalCode",
    "2.5.4.97": "organizationIdentifier",
    "0.9.2342.19200300.100.1.25": "DC",
    "1.2.840.113549.1.9.1": "emailAddress",
    "1.3.6.1.4.1.311.60.2.1.2": "jurisdictionST",
    "1.3.6.1.4.1.311.60.2.1.3": "jurisdictionC",
}
_CODECS = {0x0C: "utf-8", 0x1C: "utf-32-be", 0x1E: "utf-16-be"}
"""By the tag of a string. The other kinds have one byte a character."""
_VERSION, _EXTENSIONS, _DNS_NAME, _IP_ADDRESS, _UTC_TIME = 0xA0, 0xA3, 0x82, 0x87, 0x17
_ALTERNATIVE_NAMES = b"\x55\x1d\x11"
from_der = partial(crypto.load_certificate, crypto.FILETYPE_ASN1)
to_der = partial(crypto.dump_certificate, crypto.FILETYPE_ASN1)


def read_pem(text: str) -> list[crypto.X509]:
    """Every certificate in the text. Raises ValueError if one is damaged or there is none."""
    blocks = [f"-----BEGIN CERTIFICATE-----{body}-----END CERTIFICATE-----" for _, body in _PEM.findall(text)]
    if not blocks:
        raise ValueError("it holds no certificate in PEM form")
    try:
        return [crypto.load_certificate(crypto.FILETYPE_PEM, block.encode()) for block in blocks]
    except crypto.Error:
        raise ValueError("a certificate in it is damaged") from None


class ParsedCertificate:
    """Read here, because BoringSSL and `cryptography` refuse slips that devices make and OpenSSL accepts."""

    def __init__(self, der: bytes) -> None:
        """Raises ValueError if the certificate cannot be read."""
        (_, certificate), *_ = _elements(der)
        (_, signed), *_ = _elements(certificate)
        fields = [each for each in _elements(signed) if each[0] != _VERSION]
        _, _, (_, self.issuer), (_, validity), (_, self.subject), *rest = fields
        self._extensions = dict(rest).get(_EXTENSIONS, b"")
        self._start, (tag, end) = _elements(validity)
        self.expires = _parse_time(tag, end.decode())

    def describe(self, *, as_ca: bool = False) -> Certificate:
        subject, issuer = _format(self.subject), sys.intern(_format(self.issuer))
        label = f"the CA {subject}" if as_ca else ""
        return Certificate(self.expires, subject, issuer, label, self._starts())

    def _starts(self) -> int:
        """0 if it cannot be read. Only the default certificate warning needs it."""
        try:
            return _parse_time(self._start[0], self._start[1].decode())
        except (ValueError, OverflowError):
            return 0

    def is_for(self, host: str) -> bool:
        """By RFC 9525, in which the common name does not count."""
        listed = self._alternative_names()
        if address := ip_literal(host):
            return (_IP_ADDRESS, ip_address(address).packed) in listed
        host = host.removesuffix(".")
        parent = host.partition(".")[2]
        accepted = (host, f"*.{parent}") if "." in parent else (host,)
        names = [value.decode() for tag, value in listed if tag == _DNS_NAME and value.isascii()]
        return any(name.lower().removesuffix(".") in accepted for name in names)

    def _alternative_names(self) -> list[tuple[int, bytes]]:
        for _, extensions in _elements(self._extensions):
            for _, extension in _elements(extensions):
                (_, kind), *_, (_, value) = _elements(extension)
                if kind == _ALTERNATIVE_NAMES:
                    (_, names), *_ = _elements(value)
                    return _elements(names)
        return []


def _elements(data: bytes) -> list[tuple[int, bytes]]:
    """The tag and the content of each ASN.1 element that lies in the data. Raises ValueError."""
    elements, at = [], 0
    while at < len(data):
        tag, size = data[at : at + 2]
        at += 2
        if size > 0x80:
            size, at = int.from_bytes(data[at : at + size - 0x80]), at + size - 0x80
        elif size == 0x80:
            raise ValueError("an element has no length")
        elements.append((tag, data[at : at + size]))
        at += size
    if at > len(data):
        raise ValueError("an element ends early")
    return elements


def _parse_time(tag: int, text: str) -> int:
    century = "" if tag != _UTC_TIME else "20" if text < "50" else "19"
    text = century + text
    moment = datetime.fromisoformat(f"{text[:8]}T{text[8:]}")
    return int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()) * SECOND


def _format(name: bytes) -> str:
    return ", ".join(" + ".join(_attribute(x) for _, x in _elements(part)) for _, part in _elements(name))


def _attribute(data: bytes) -> str:
    (_, kind), (tag, value) = _elements(data)
    return f"{_attribute_name(kind)}={_quote(value.decode(_CODECS.get(tag, 'latin-1'), 'replace'))}"


def _attribute_name(identifier: bytes) -> str:
    """The usual name of an object identifier, or else its dotted form."""
    numbers = [0]
    for byte in identifier[:32]:
        numbers[-1] = numbers[-1] << 7 | byte & 0x7F
        if byte < 0x80:
            numbers.append(0)
    first = min(numbers[0] // 40, 2)
    dotted = ".".join(map(str, [first, numbers[0] - 40 * first, *numbers[1:-1]]))
    return _ATTRIBUTES.get(dotted, dotted)


def _quote(value: str) -> str:
    escaped = value.replace("\\", "\\\\").replace('"', '\\"')
    if not escaped.isprintable():
        escaped = "".join(c if c.isprintable() else f"\\{ord(c):02X}" for c in escaped)
    return f'"{escaped}"' if _NEEDS_QUOTES.search(value) else escaped
