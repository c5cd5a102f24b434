"""The cookies of one redirect chain, or of one run through a monitor's steps, by RFC 6265."""

import re
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from functools import cache
from time import time
from typing import Any, NamedTuple

from common.hosts import Url, ip_literal
from common.model.spec.parts import CONTROL_CHARACTER

_MAX_COOKIES = 150
_MAX_COOKIE_CHARACTERS = 4096
_SECONDS = re.compile(r"-?[0-9]+")


class _Cookie(NamedTuple):
    value: str
    subdomains: bool
    secure: bool


class CookieJar:
    def __init__(self) -> None:
        self._cookies: dict[tuple[str, str, str], _Cookie] = {}
        """By domain, path and name."""

    def store(self, url: Url, header: str) -> None:
        """Take one Set-Cookie header. One that the URL may not set is ignored."""
        pair, *rest = header.split(";")
        name, _, value = (each.strip(" \t") for each in (pair if "=" in pair else f"={pair}").partition("="))
        if not 0 < len(name) + len(value) <= _MAX_COOKIE_CHARACTERS or CONTROL_CHARACTER.search(pair):
            return
        parts = (each.partition("=") for each in rest)
        attributes = {key.strip().lower(): text.strip(' \t"') for key, _, text in parts}
        domain = attributes.get("domain", "").removeprefix(".").lower()
        if domain and domain != url.host and not _may_share(url.host, domain):
            return
        secure = "secure" in attributes
        if secure and not _is_secure(url):
            return
        if not secure and name.startswith(("__Secure-", "__Host-")):
            return
        if name.startswith("__Host-") and (domain or attributes.get("path") != "/"):
            return
        path = attributes.get("path", "")
        if not path.startswith("/"):
            path = url.path.partition("?")[0].rpartition("/")[0]
        key = (domain or url.host, path.removesuffix("/"), name)
        subdomains = bool(domain and _suffixes().privatesuffix(domain))
        if _has_expired(attributes):
            self._cookies.pop(key, None)
        elif len(self._cookies) < _MAX_COOKIES or key in self._cookies:
            self._cookies[key] = _Cookie(value, subdomains, secure)

    def value_of(self, name: str) -> str:
        """The value of the newest cookie with this name, or an empty string."""
        values = (cookie.value for key, cookie in reversed(self._cookies.items()) if key[2] == name)
        return next(values, "").encode(errors="surrogateescape").decode(errors="replace").strip('"')

    def pairs_for(self, url: Url) -> list[str]:
        """Each `name=value` to send, those with the longest path first."""
        folder = url.path.partition("?")[0] + "/"
        cookies = sorted(self._cookies.items(), key=lambda item: len(item[0][1]), reverse=True)
        return [
            f"{name}={cookie.value}" if name else cookie.value
            for (domain, path, name), cookie in cookies
            if (domain == url.host or (cookie.subdomains and _is_under(url.host, domain)))
            and folder.startswith(path + "/")
            and (not cookie.secure or _is_secure(url))
        ]


def _may_share(host: str, domain: str) -> bool:
    """Whether the host may set a cookie for a parent domain, which must have the same owner."""
    site = _is_under(host, domain) and _suffixes().privatesuffix(domain)
    return bool(site) and site == _suffixes().privatesuffix(host)


@cache
def _suffixes() -> Any:
    """Loaded when first needed, because most checks meet no such cookie."""
    from publicsuffixlist import PublicSuffixList

    return PublicSuffixList()


def _is_under(host: str, domain: str) -> bool:
    return host.endswith(f".{domain}") and not ip_literal(host)


def _is_secure(url: Url) -> bool:
    return url.scheme == "https" or url.host in ("localhost", "127.0.0.1", "::1")


def _has_expired(attributes: dict[str, str]) -> bool:
    if seconds := _SECONDS.fullmatch(attributes.get("max-age", "")):
        return float(seconds[0]) <= 0
    with suppress(ValueError, OverflowError, IndexError):
        if date := parsedate_tz(attributes.get("expires", "")):
            return mktime_tz(date) <= time()
    return False
