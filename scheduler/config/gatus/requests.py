"""What a Gatus endpoint sends, as a monitor's kind and request."""

import json
import re
from collections.abc import Callable

from scheduler.config.gatus.notes import Level, note
from scheduler.config.gatus.reading import Data, Untranslatable, flag, is_set, leave_out, pairs, text, texts
from scheduler.config.schema.export import given
from scheduler.config.yaml.section import Section, variables_in

_OVER_TCP = ("tcp", "tls", "starttls", "grpc", "grpcs", "ssh")
_NO_WAY_IN = {
    "tunnel": "farcheck has no SSH tunnels; run a checker in that network, or set `proxy`",
    "identity-aware-proxy": "farcheck cannot log in to Google's Identity-Aware Proxy",
}
_CLIENT = {
    "dns-resolver": "names are looked up with the checker's own resolvers",
    "store-cookies": "cookies last for one check only",
}


def convert_request(endpoint: Section, fill: Callable[[str], str] = str) -> tuple[str, Data]:
    """`fill` puts in a suite's context. Raises Untranslatable."""
    kind, request = _target(endpoint, fill(text(endpoint, "url")), fill)
    if client := endpoint.mapping("client"):
        _client(client, kind, request)
    return kind, request


def _target(endpoint: Section, url: str, fill: Callable[[str], str]) -> tuple[str, Data]:
    if dns := endpoint.mapping("dns"):
        return "dns", {"host": text(dns, "query-name"), "resolver": url, "records": [text(dns, "query-type")]}
    scheme, found, address = url.partition("://")
    headers = {name: fill(value) for name, value in pairs(endpoint, "headers").items()}
    if scheme in ("http", "https") or url.startswith("${"):
        if url.startswith("${"):
            note(endpoint, "url", Level.DETAIL, "the variable is taken to start with http:// or https://")
        return "http", {"url": url, **_http(endpoint, headers, fill(_body(endpoint)))}
    if scheme in ("ws", "wss"):
        headers |= _unless_given(headers, "Origin", "http://localhost/")
        return "websocket", given({"url": url, "headers": headers, "send": _body(endpoint)})
    if scheme == "icmp":
        return "icmp", {"host": address}
    if scheme not in _OVER_TCP:
        raise Untranslatable(f"farcheck has no {scheme[:10]} checks" if found else "its url has no scheme")
    request = _address(endpoint, f"{address}:22" if scheme == "ssh" and ":" not in address else address)
    if scheme in ("tls", "grpcs"):
        request["tls"] = {}
    if scheme == "starttls":
        request["starttls"] = "smtp"
    elif scheme == "ssh":
        request["expect"] = "SSH-"
        if (login := endpoint.mapping("ssh")) and any(is_set(login, key) for key in login):
            note(
                endpoint,
                "ssh",
                Level.INACTIVE,
                "farcheck runs no SSH commands; this would check only the banner",
            )
    elif scheme in ("tcp", "tls"):
        request |= given({"send": _body(endpoint)})
    return "grpc" if scheme.startswith("grpc") else "tcp", request


def _address(endpoint: Section, address: str) -> Data:
    host, colon, port = address.rstrip("/").rpartition(":")
    if colon:
        return {"host": host.strip("[]"), "port": int(port) if re.fullmatch("[0-9]{1,5}", port) else port}
    if not (names := variables_in(address)):
        raise Untranslatable("its url has no port")
    note(endpoint, "url", Level.CHANGED, "the host and the port each need a variable of their own")
    return {"host": f"${{{names[0]}_HOST}}", "port": f"${{{names[0]}_PORT}}"}


def _unless_given(headers: dict[str, str], name: str, value: str) -> dict[str, str]:
    return {} if name.lower() in map(str.lower, headers) else {name: value}


def _body(endpoint: Section) -> str:
    body = text(endpoint, "body")
    for key in ("name", "group", "url"):
        if (placeholder := f"[ENDPOINT_{key.upper()}]") in body:
            body = body.replace(placeholder, text(endpoint, key))
    if re.search(r"\[(RANDOM_STRING_\d+|LOCAL_ADDRESS)\]", body):
        note(
            endpoint,
            "body",
            Level.CHANGED,
            "[RANDOM_STRING_N] and [LOCAL_ADDRESS] are sent as they are written",
        )
    return body


def _http(endpoint: Section, headers: dict[str, str], body: str) -> Data:
    if flag(endpoint, "graphql"):
        body = json.dumps({"query": body}, ensure_ascii=False)
        headers |= _unless_given(headers, "Content-Type", "application/json")
    elif body and _unless_given(headers, "Content-Type", ""):
        note(endpoint, "body", Level.DETAIL, "is sent as JSON or as a form; Gatus sends no Content-Type")
    return given({"method": text(endpoint, "method"), "headers": headers, "body": body})


def _client(client: Section, kind: str, request: Data) -> None:
    leave_out(client, _NO_WAY_IN, Level.INACTIVE)
    leave_out(client, _CLIENT)
    if kind == "icmp" and (network := text(client, "network")) in ("ip4", "ip6"):
        request["ipVersion"] = int(network[-1])
    tls: Data = {"verify": False} if flag(client, "insecure") else {}
    files = client.mapping("tls")
    if files and kind != "tcp":  # Gatus shows no certificate to a tls:// or starttls:// server.
        if (certificate := text(files, "certificate-file")) and (key := text(files, "private-key-file")):
            tls |= {"clientCert": certificate, "clientKey": key}
            note(
                client, "tls", Level.CHANGED, "the scheduler reads these files, relative to the monitor file"
            )
        if text(files, "renegotiation") in ("once", "freely"):
            note(files, "renegotiation", Level.DETAIL, "if the handshake fails, try `tls: {legacy: true}`")
    if tls and ("url" in request or "tls" in request or "starttls" in request):
        request["tls"] = tls
    if kind != "http":
        return  # Gatus uses the rest for HTTP alone.
    if flag(client, "ignore-redirect"):
        request["followRedirects"] = False
    request |= given({"proxy": text(client, "proxy-url")})
    if oauth := client.mapping("oauth2"):
        names = {"tokenUrl": "token-url", "clientId": "client-id", "clientSecret": "client-secret"}
        keys = {ours: text(oauth, theirs) for ours, theirs in names.items()}
        request["auth"] = given({"kind": "oauth2", **keys, "scopes": texts(oauth, "scopes"), "tls": tls})
        for name in [name for name in request.get("headers", ()) if name.lower() == "authorization"]:
            del request["headers"][name]  # Gatus overwrites it with the token.
