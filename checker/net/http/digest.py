"""Answers a challenge of HTTP Digest authentication, by RFC 7616 and its forerunners."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from secrets import token_hex
from urllib.parse import quote

from checker.measurement import Failure
from common.model.spec.auth import Login
from common.model.spec.parts import CONTROL_CHARACTER, TOKEN

Challenge = dict[str, str]
"""The parameters of one challenge, with names in lower case, and its scheme under an empty name."""

_HASHES = {"SHA-512-256": "sha512_256", "SHA-256": "sha256", "MD5": "md5"}
"""The strongest first."""
_PART = re.compile(rf'({TOKEN.pattern}+)(?:[ \t]*=[ \t]*(?:"((?:[^"\\]|\\.)*+)"?|([^\s,]*)))?')
_ESCAPE = re.compile(r"\\(.)")


def challenges(headers: Iterable[str]) -> Iterator[Challenge]:
    """Read WWW-Authenticate headers, each of which may hold several challenges."""
    for header in headers:
        found: list[Challenge] = []
        for part in _PART.finditer(header):
            name, quoted, bare = part.groups()
            if quoted is None and bare is None:
                found.append({"": name})
            elif found:
                found[-1][name.lower()] = bare if quoted is None else _ESCAPE.sub(r"\1", quoted)
        yield from found


def strongest(offers: list[Challenge]) -> Challenge:
    """The best Digest challenge that can be answered. Raises Failure if there is none."""
    digests = [each for each in offers if each[""].lower() == "digest"]
    if not digests:
        raise Failure(f"the server asks for {offers[0]['']} authentication, not Digest")
    for name in _HASHES:
        for each in digests:
            if _hash_name(each) == name and "nonce" in each and _qop(each) is not None:
                if CONTROL_CHARACTER.search("".join(each.values())):
                    raise Failure("the server's Digest challenge holds a control character")
                return each
    raise Failure(
        f"the server's Digest challenge needs a nonce, an algorithm among {', '.join(_HASHES)}, "
        "and a qop of auth or auth-int, if any"
    )


def answer(login: Login, challenge: Challenge, method: str, path: str, body: bytes) -> tuple[str, str]:
    """The Authorization header, and the proof in it, from which the password could be guessed."""
    hash_name, qop, cnonce = _HASHES[_hash_name(challenge)], _qop(challenge), token_hex(16)
    realm, nonce = challenge.get("realm", ""), challenge["nonce"]

    def digest(*parts: str) -> str:
        return hashlib.new(hash_name, ":".join(parts).encode(errors="surrogateescape")).hexdigest()

    key = digest(login.username, realm, login.password)
    if per_session := challenge.get("algorithm", "").lower().endswith("-sess"):
        key = digest(key, nonce, cnonce)
    subject = digest(method, path, *([hashlib.new(hash_name, body).hexdigest()] if qop == "auth-int" else []))
    proof = digest(key, nonce, "00000001", cnonce, qop, subject) if qop else digest(key, nonce, subject)
    hashed = challenge.get("userhash", "").lower() == "true"
    quoted = {
        "username": digest(login.username, realm) if hashed else login.username,
        "realm": realm,
        "nonce": nonce,
        "uri": path,
        "response": proof,
        "cnonce": cnonce if qop or per_session else None,
        "opaque": challenge.get("opaque"),
    }
    bare = {"algorithm": challenge.get("algorithm"), "qop": qop, "nc": qop and "00000001"}
    if hashed:
        bare["userhash"] = "true"
    elif not login.username.isascii() and challenge.get("charset", "").upper() == "UTF-8":
        quoted["username"], bare["username*"] = None, f"UTF-8''{quote(login.username, safe='')}"
    fields = [f'{name}="{_escaped(value)}"' for name, value in quoted.items() if value is not None]
    fields += [f"{name}={value}" for name, value in bare.items() if value]
    return f"Digest {', '.join(fields)}", proof


def _hash_name(challenge: Challenge) -> str:
    return (challenge.get("algorithm") or "MD5").upper().removesuffix("-SESS")


def _qop(challenge: Challenge) -> str | None:
    """The quality of protection to use. Empty if the server names none, and None if none of its own fits."""
    if not (offered := challenge.get("qop", "").lower().replace(",", " ").split()):
        return ""
    return next((each for each in ("auth", "auth-int") if each in offered), None)


def _escaped(value: str) -> str:
    return value.replace("\\", "\\\\").replace('"', '\\"')
