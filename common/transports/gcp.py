"""A gRPC channel to one of Google's services, or to its emulator, and that service's errors in our words."""

import asyncio
import json
from typing import Any

import grpc

from common.errors import BadInput, Unavailable
from common.settings import QueueSettings

_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.initial_reconnect_backoff_ms", 250),
    ("grpc.max_reconnect_backoff_ms", 2000),  # The default grows to two minutes.
]
_KEEPALIVE = [("grpc.keepalive_time_ms", 30_000), ("grpc.keepalive_timeout_ms", 10_000)]
_ADVICE = {
    grpc.StatusCode.NOT_FOUND: "run `farcheck provision`",
    grpc.StatusCode.PERMISSION_DENIED: "check the service account's roles",
    grpc.StatusCode.UNAUTHENTICATED: "check GCP_CREDENTIALS_JSON",
    grpc.StatusCode.INVALID_ARGUMENT: "sending it again will not help",
    grpc.StatusCode.FAILED_PRECONDITION: "check the resource's state",
}
"""For the errors that last until a person acts."""


class GoogleError(Unavailable):
    def __init__(self, subject: str, code: grpc.StatusCode, details: str) -> None:
        advice = f"; {_ADVICE[code]}" if code in _ADVICE else ""
        super().__init__(f"{subject}: {code.name} ({details}){advice}", permanent=bool(advice))
        self.code = code


class Endpoint:
    """Checks its settings at once. Credentials are never looked for when there is an emulator."""

    def __init__(self, host: str, emulator_host: str, settings: QueueSettings) -> None:
        if not settings.gcp_project_id:
            raise BadInput(f"set GCP_PROJECT_ID to use {host}")
        self._host = host
        self._emulator_host = emulator_host
        key = "" if emulator_host else settings.gcp_credentials_json
        self._signer = key_signer(key, host) if key else None
        self._channel: grpc.aio.Channel | None = None
        self._opening = asyncio.Lock()

    async def channel(self) -> grpc.aio.Channel:
        async with self._opening:
            self._channel = self._channel or await self._open()
            return self._channel

    async def close(self) -> None:
        channel, self._channel = self._channel, None
        if channel:
            await channel.close()

    async def _open(self) -> grpc.aio.Channel:
        if self._emulator_host:
            return grpc.aio.insecure_channel(self._emulator_host, [*_OPTIONS, ("grpc.enable_http_proxy", 0)])
        signer = self._signer or await asyncio.to_thread(_default_signer)
        credentials = grpc.composite_channel_credentials(grpc.ssl_channel_credentials(), signer)
        return grpc.aio.secure_channel(f"{self._host}:443", credentials, _OPTIONS + _KEEPALIVE)


def key_signer(key_json: str, host: str) -> grpc.CallCredentials:
    """Sign calls with a token made from the key itself, which needs no HTTP client and no token server."""
    from google.auth import jwt

    try:
        credentials = jwt.Credentials.from_service_account_info(  # type: ignore[no-untyped-call]
            json.loads(key_json), audience=f"https://{host}/"
        )
    except (ValueError, TypeError, AttributeError):
        raise BadInput(
            "GCP_CREDENTIALS_JSON must be the whole text of a service account's key file: "
            "a JSON object with client_email and private_key"
        ) from None
    return _signer(credentials, None)


def _default_signer() -> grpc.CallCredentials:
    import google.auth
    from google.auth.exceptions import GoogleAuthError
    from google.auth.transport.requests import Request

    try:
        credentials, _ = google.auth.default(scopes=["https://www.googleapis.com/auth/cloud-platform"])
    except GoogleAuthError as error:
        raise Unavailable(
            f"no Google credentials: set GCP_CREDENTIALS_JSON or GOOGLE_APPLICATION_CREDENTIALS ({error})",
            permanent=True,
        ) from None
    return _signer(credentials, Request())


def _signer(credentials: Any, request: object) -> grpc.CallCredentials:
    from google.auth.transport.grpc import AuthMetadataPlugin

    plugin = AuthMetadataPlugin(credentials, request)  # type: ignore[no-untyped-call]
    return grpc.metadata_call_credentials(plugin)
