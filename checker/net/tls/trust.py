"""Judges the chain that a server shows, whichever library made the handshake.

Building a chain costs more than the handshake, so an accepted one is remembered. The entry is for the
chain's exact bytes, the name, the monitor's trust settings and the version of the CA file, and ends before
any certificate on the path does.

It never stands in for the handshake's signature, which proves that the server holds the key.
"""

import re
import ssl
from contextlib import suppress
from functools import lru_cache
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import certifi
from msgspec import msgpack
from OpenSSL import crypto
from OpenSSL._util import lib

from checker.measurement import Certificate, Refused
from checker.net.cache import ExpiringCache
from checker.net.files import file_version
from checker.net.tls.certificates import ParsedCertificate, from_der, read_pem, to_der
from common.clock import SECOND
from common.errors import BadInput
from common.model.spec import Tls

_MAX_CHAINS = 50_000
_MAX_STORES = 256
_LIFETIME = 12 * 3600
_WEAK_SIGNATURE = re.compile(rb"md[245]|sha1?(?![-\d])|ripemd", re.IGNORECASE)
_TYPE_RSA_PSS = 912
_LEAST_BITS = {crypto.TYPE_RSA: 1963, _TYPE_RSA_PSS: 1963, crypto.TYPE_DSA: 2048, crypto.TYPE_EC: 224}
"""Where OpenSSL's estimate of a key's strength reaches 112 bits."""
_UNREADABLE = "a certificate in the server's chain cannot be read"
_OUT_OF_DATE = {9: "the certificate is not valid yet", 10: "the certificate has expired"}
_EXPLANATIONS = _OUT_OF_DATE | {
    18: "the certificate is self-signed; trust it with tls.ca, or turn tls.verify off",
    19: "the certificate's issuer is not trusted; give a private CA in tls.ca",
    20: "the certificate's issuer is unknown: the chain that the server sends may be incomplete, "
    "or its CA needs to be given in tls.ca",
}
"""By OpenSSL's X509_V_ERR codes."""
_shared_issuer = lru_cache(maxsize=128)(from_der)
"""A few intermediates serve most sites. This saves parsing them, and says nothing about trusting them."""


class ChainResult(NamedTuple):
    certificate: Certificate | None
    """The one at fault, or else the first on the path to expire. None if it cannot be read."""
    fault: str = ""


class Trust:
    def __init__(self, ca_file: str) -> None:
        self._ca_file = ca_file or ssl.get_default_verify_paths().cafile or certifi.where()
        self._stores = ExpiringCache[crypto.X509Store](_MAX_STORES, _LIFETIME)
        self._accepted = ExpiringCache[Certificate](_MAX_CHAINS, _LIFETIME)
        self._file_version = file_version(self._ca_file)
        try:
            self._file_store = self._load("")
        except ValueError as error:
            raise BadInput(f"SSL_CERT_FILE: cannot use {self._ca_file}: {error}") from None

    def judge(self, chain: list[bytes], name: str, tls: Tls) -> ChainResult:
        """The chain is in DER, leaf first."""
        if (version := file_version(self._ca_file)) != self._file_version:
            self._file_version = version
            with suppress(ValueError):  # While the file is missing or damaged, the last good one counts.
                self._file_store = self._load("")
        key = sha256(
            msgpack.encode((chain, name, tls.verify, tls.ca or self._file_version, tls.legacy))
        ).digest()
        if certificate := self._accepted.get(key):
            return ChainResult(certificate)
        if not chain:
            return ChainResult(None, "the server showed no certificate")
        try:
            result = _verify(chain, name, self._store(tls.ca), tls) if tls.verify else _accept(chain)
        except (crypto.Error, ValueError):
            return ChainResult(None, _UNREADABLE if tls.verify else "")
        if result.certificate and not result.fault:
            self._accepted.put(key, result.certificate, result.certificate.expires / SECOND)
        return result

    def _store(self, ca: str) -> crypto.X509Store:
        if not ca:
            return self._file_store
        if (store := self._stores.get(ca)) is None:
            try:
                store = self._load(ca)
            except ValueError as error:
                raise Refused(f"the trusted certificates cannot be read: {error}") from None
            self._stores.put(ca, store)
        return store

    def _load(self, ca: str) -> crypto.X509Store:
        store = crypto.X509Store()
        store.set_flags(crypto.X509StoreFlags.PARTIAL_CHAIN)  # An intermediate or a leaf may be trusted.
        lib.X509_STORE_set_purpose(store._store, lib.X509_PURPOSE_SSL_SERVER)
        if ca:
            for certificate in read_pem(ca):
                store.add_cert(certificate)
            return store
        try:
            Path(self._ca_file).open().close()  # OpenSSL does not say why it cannot open a file.
            store.load_locations(self._ca_file)
        except OSError as error:
            raise ValueError(error.strerror) from None
        except crypto.Error:
            raise ValueError("it holds no certificate in PEM form") from None
        return store


def _verify(chain: list[bytes], name: str, store: crypto.X509Store, tls: Tls) -> ChainResult:
    leaf = ParsedCertificate(chain[0])
    first, others = from_der(chain[0]), [_shared_issuer(der) for der in chain[1:]]
    try:
        path = crypto.X509StoreContext(store, first, others).get_verified_chain()
    except crypto.X509StoreContextError as error:
        code, depth, reason = error.errors
        culprit = ParsedCertificate(to_der(error.certificate)) if depth and code in _OUT_OF_DATE else leaf
        fault = _EXPLANATIONS.get(code, f"the certificate cannot be trusted: {reason}")
        return ChainResult(culprit.describe(as_ca=culprit is not leaf), fault)
    if not tls.legacy and (weakness := _weakness(path)):
        return ChainResult(leaf.describe(), f"{weakness}; for an old device, set tls.legacy")
    if not leaf.is_for(name):
        fault = f"the certificate is not valid for {name}; if it is for another name, set tls.serverName"
        return ChainResult(leaf.describe(), fault)
    soonest = min(path, key=lambda each: each.get_notAfter() or b"")
    return ChainResult(
        leaf.describe() if soonest is path[0] else ParsedCertificate(to_der(soonest)).describe(as_ca=True)
    )


def _weakness(path: list[crypto.X509]) -> str:
    """OpenSSL's security level 2, which pyOpenSSL cannot set on a store. A root's signature is exempt."""
    for certificate in path:
        key = certificate.get_pubkey()
        if key.bits() < _LEAST_BITS.get(key.type(), 0):
            return f"a certificate in the chain has a key of only {key.bits()} bits"
    for certificate in path[:-1]:
        algorithm = certificate.get_signature_algorithm()
        if algorithm == b"rsassaPss" and (digest := certificate.to_cryptography().signature_hash_algorithm):
            algorithm += b" with " + digest.name.encode()  # its name alone does not say
        if _WEAK_SIGNATURE.search(algorithm):
            return f"a certificate in the chain has a weak signature, {algorithm.decode()}"
    return ""


def _accept(chain: list[bytes]) -> ChainResult:
    """With no verified path, only the leaf's own issuer is known to be needed."""
    leaf, issuers = ParsedCertificate(chain[0]), []
    for der in chain[1:]:
        with suppress(ValueError):
            if (fields := ParsedCertificate(der)).subject == leaf.issuer:
                issuers.append(fields)
    issuer = max(issuers, key=lambda each: each.expires, default=leaf)
    return ChainResult(issuer.describe(as_ca=True) if issuer.expires < leaf.expires else leaf.describe())
