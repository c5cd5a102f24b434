"""Keeps a monitor's secrets out of everything that is stored or shown."""

from common.spec import HttpRequest, Spec, TcpRequest


def redact(spec: Spec, text: str) -> str:
    for name, value in spec.secrets:
        text = text.replace(value, f"${{{name}}}")
    return text


def shown_target(spec: Spec) -> str:
    """The URL, `host:port` or name that a monitor checks, fit to be shown."""
    request = spec.request
    if isinstance(request, HttpRequest):
        return redact(spec, request.url)
    return redact(spec, f"{request.host}:{request.port}" if isinstance(request, TcpRequest) else request.host)
