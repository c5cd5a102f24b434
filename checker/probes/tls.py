"""The TLS handshake, for HTTPS and TCP alike: its time, its certificate, and its errors in plain words."""

import ssl
from functools import lru_cache

import pycurl

from checker.probes.base import Certificate, Failure, Measurement, OwnTrouble, Refused
from checker.probes.curl import Session
from checker.probes.wire import GULP, Wire
from common.clock import SECOND

_UNUSABLE = {
    pycurl.E_SSL_CERTPROBLEM: "the client certificate or its key cannot be used",
    pycurl.E_SSL_CACERT_BADFILE: "the trusted certificates cannot be read",
}
_EXPLANATIONS = {
    "unable to get local issuer": "the certificate's issuer is unknown: the chain that the server sends may "
    "be incomplete, or its CA needs to be given in tls.ca",
    "self-signed certificate in": "the certificate's issuer is not trusted; give a private CA in tls.ca",
    "self-signed certificate": "the certificate is self-signed; trust it with tls.ca, or turn tls.verify off",
    "certificate has expired": "the certificate has expired",
    "not yet valid": "the certificate is not valid yet",
    "subject name": "the certificate is not valid for {name}; if it is for another name, set tls.serverName",
    "certificate required": "the server requires a client certificate",
    "wrong version number": "the server did not answer in TLS; the port may speak a plain protocol",
}


def explain(result: tuple[int, str], name: str, doing: str) -> Exception:
    """What a libcurl error means for the check."""
    code, message = result
    if code == pycurl.E_OUT_OF_MEMORY:
        return OwnTrouble(f"out of memory while {doing}")
    if message.startswith(("unable to set private key", "Private key does not match")):
        code = pycurl.E_SSL_CERTPROBLEM
    if code in _UNUSABLE:
        return Refused(f"{_UNUSABLE[code]}: {message}")
    for sign, explanation in _EXPLANATIONS.items():
        if sign in message:
            return Failure(explanation.format(name=name))
    return Failure(f"{message or f'libcurl error {code}'} while {doing}")


async def shake_hands(session: Session, wire: Wire, found: Measurement, name: str) -> None:
    """Carry on from the hello until the last flight has left, with the request if there is one."""
    watch = wire.watch
    watch.doing = f"making the TLS handshake with {name}"
    while not session.easy.getinfo(pycurl.APPCONNECT_TIME_T):
        if session.result is not None:
            raise explain(session.result, name, watch.doing)
        if flight := session.feed(await wire.receive(GULP)):
            wire.send(flight, awaited=True)
    found.tls_us = watch.lap(found.tls_us)
    leaf = dict(session.easy.getinfo_raw(pycurl.INFO_CERTINFO)[0])
    certificate = _describe(
        leaf.get(b"Expire date", b""), leaf.get(b"Subject", b""), leaf.get(b"Issuer", b"")
    )
    if certificate and (found.certificate is None or certificate.expires < found.certificate.expires):
        found.certificate = certificate


@lru_cache(maxsize=4096)
def _describe(expiry: bytes, subject: bytes, issuer: bytes) -> Certificate | None:
    try:
        expires = ssl.cert_time_to_seconds(expiry.decode()) * SECOND
    except ValueError:
        return None
    return Certificate(
        expires, *(name.decode(errors="replace").replace(" = ", "=") for name in (subject, issuer))
    )
