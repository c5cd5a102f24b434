"""A client of one of Google's services, or of its emulator, with that service's errors translated."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Generic, TypeVar

import google.auth
import grpc
from google.api_core.exceptions import GoogleAPICallError
from google.api_core.grpc_helpers_async import create_channel
from google.auth import jwt
from google.auth.credentials import Credentials
from google.auth.exceptions import GoogleAuthError

from common.errors import BadInput, Unavailable
from common.settings import QueueSettings

Client = TypeVar("Client")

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


class GoogleService(Generic[Client]):
    """Checks its settings at once, and connects when first used. An emulator is sent no credentials."""

    def __init__(
        self,
        host: str,
        emulator_host: str,
        settings: QueueSettings,
        make_client: Callable[[grpc.aio.Channel], Client],
    ) -> None:
        if not settings.gcp_project_id:
            raise BadInput(f"set GCP_PROJECT_ID to use {host}")
        self._host = host
        self._emulator_host = emulator_host
        key = "" if emulator_host else settings.gcp_credentials_json
        self._credentials = key_credentials(key, host) if key else None
        self._make_client = make_client
        self._open: tuple[grpc.aio.Channel, Client] | None = None
        self._opening = asyncio.Lock()

    @asynccontextmanager
    async def use(self, resource: str) -> AsyncIterator[Client]:
        """Give the client. A call that fails in the block raises Unavailable, which names `resource`."""
        async with self._opening:
            if self._open is None:
                channel = await self._connect()
                self._open = channel, self._make_client(channel)
        try:
            yield self._open[1]
        except GoogleAPICallError as error:
            code = error.grpc_status_code or grpc.StatusCode.UNKNOWN
            advice = f"; {_ADVICE[code]}" if code in _ADVICE else ""
            problem = f"{resource}: {code.name} ({error.message}){advice}"
            raise Unavailable(problem, permanent=bool(advice)) from None

    async def close(self) -> None:
        was_open, self._open = self._open, None
        if was_open:
            await was_open[0].close()

    async def _connect(self) -> grpc.aio.Channel:
        if self._emulator_host:
            return grpc.aio.insecure_channel(self._emulator_host, [*_OPTIONS, ("grpc.enable_http_proxy", 0)])
        credentials = self._credentials or await asyncio.to_thread(_default_credentials)
        return create_channel(f"{self._host}:443", credentials, options=_OPTIONS + _KEEPALIVE)


def key_credentials(key_json: str, host: str) -> Credentials:
    """Credentials that sign their own tokens with a service account's key, and need no token server."""
    try:
        credentials: Credentials = jwt.Credentials.from_service_account_info(  # type: ignore[no-untyped-call]
            json.loads(key_json), audience=f"https://{host}/"
        )
    except (ValueError, TypeError, AttributeError):
        raise BadInput(
            "GCP_CREDENTIALS_JSON must be the whole text of a service account's key file: "
            "a JSON object with client_email and private_key"
        ) from None
    return credentials


def _default_credentials() -> Credentials:
    try:
        return google.auth.default(scopes=["https://www.googleapis.com/auth/cloud-platform"])[0]
    except GoogleAuthError as error:
        advice = "set GCP_CREDENTIALS_JSON or GOOGLE_APPLICATION_CREDENTIALS"
        raise Unavailable(f"no Google credentials: {advice} ({error})", permanent=True) from None
