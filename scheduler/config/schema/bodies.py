"""Tells an ordinary request body from one that may hold a credential. In doubt, it is not ordinary."""

import re
from collections.abc import Iterable
from urllib.parse import unquote_plus

_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_CREDENTIAL_WORD = re.compile(
    r"""(?ix) passw | passphrase | passcode | secret | credential | authori[sz] | authentic
    | token (?! s \W{1,4} \d{1,9} \b )
    | signature | assertion | (?:api|access|private|auth|app|licen[cs]e|ssh)key | sess(?:ion|id) | cookie
    | (?<![a-z]) (?: pass | pwd? | psk | keys? | o?auth | creds? | bearer | basic | jwt | sig | hmac
                   | [th]?otp | pin | cv[cv] | [cx]srf | sid | login | dsn ) (?![a-z])
    | (?:^|[&"]) code (?: = | "\s*:\s*" )"""
)
_URL_WITH_LOGIN = re.compile(r"//[^/\s@]{1,500}@")
_NAMED_UUID = re.compile(r"(?i)id\W{1,5}[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_LONG_RUN = re.compile(r"[\w+=-]{16,}", re.ASCII)
_WORDS = re.compile(r"(?:(?:[A-Z]?[a-z]{1,15}+(?![a-z])|[A-Z]{2,15}+(?![a-z])|\d{1,13}+(?!\d))[_+=-]*+)++")
_TURNS = re.compile(r"\d[A-Za-z]|[A-Z][a-z]?[A-Z][a-z]")


def is_ordinary(body: str, secrets: Iterable[str] = ()) -> bool:
    """Whether it names no credential, has nothing that looks like one, and repeats none of `secrets`."""
    text = unquote_plus(re.sub(r"\\u00([0-9a-fA-F]{2})", r"%\1", body).replace("\\/", "/"))
    pieces = {piece for secret in secrets for piece in re.split(r"[\s:;=]", secret) if len(piece) >= 4}
    return not (
        _CREDENTIAL_WORD.search(_WORD_BREAK.sub(" ", text))
        or _URL_WITH_LOGIN.search(text)
        or any(map(_looks_random, _LONG_RUN.findall(_NAMED_UUID.sub(" ", text))))
        or any(piece in body or piece in text for piece in pieces)
    )


def _looks_random(run: str) -> bool:
    """Names such as `shippingAddressLine2` and times such as `2031-05-04T09` do not."""
    run = re.sub(r"(?<=-\d\d)T(?=\d\d)", "-", run).lstrip("_-")
    return not _WORDS.fullmatch(run) or len(_TURNS.findall(run)) > 1
