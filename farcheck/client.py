"""The client of a running scheduler's API, and the login that `up` saves for it."""

import logging
import secrets
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from math import ceil
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx
import msgspec

from common.errors import BadInput, Unavailable
from farcheck.options import Remote

DEFAULT_URL = "http://127.0.0.1:8080"
ANSWER_SECONDS = 300
HEALTH_SECONDS = 5
SETTLE_SECONDS = 2.0
"""Long enough for a leader that was just replaced to be told so."""
_DOUBT = "; it may have done what was asked, so look before you repeat it"

log = logging.getLogger(__name__)


class Login(msgspec.Struct):
    """What `up` leaves in its data folder, so that the same user's other commands need no settings."""

    url: str = DEFAULT_URL
    token: str = ""
    made_here: bool = True
    """False for the user's own DASHBOARD_TOKEN, which must never appear in a login link."""

    @classmethod
    def load(cls, folder: Path) -> "Login":
        with suppress(OSError, ValueError):
            return msgspec.json.decode((folder / "login.json").read_bytes(), type=cls)
        return cls()

    def save(self, folder: Path) -> None:
        path = folder / "login.json"
        try:
            path.touch(mode=0o600)
            path.write_bytes(msgspec.json.encode(self))
        except OSError as error:
            consequence = "other commands need SCHEDULER_URL and DASHBOARD_TOKEN"
            log.warning("cannot write %s (%s), so %s", path, error.strerror, consequence)

    @classmethod
    def lasting_token(cls, folder: Path) -> str:
        """Return the token that `up` made last time, or a new one, so that a browser stays logged in."""
        last = cls.load(folder)
        return last.token if last.token and last.made_here else secrets.token_urlsafe(24)


def path_segment(text: str) -> str:
    """Escape an id for a path. Dots too, since httpx would take `.` and `..` for steps in the path."""
    return quote(text, safe="").replace(".", "%2E")


class _Action:
    """Every attempt has one key, so the scheduler acts once. It refuses a retry that it cannot judge."""

    def __init__(self) -> None:
        self._key = secrets.token_urlsafe(16)
        self.sent_at: float | None = None
        """When the first attempt that may have arrived began."""

    def send(self, http: httpx.Client, request: httpx.Request) -> httpx.Response:
        """Raises httpx.HTTPError unless the scheduler's whole answer has come."""
        earlier, now = self.sent_at, time.monotonic()
        request.headers["Idempotency-Key"] = self._key
        if earlier:
            request.headers["Idempotency-Age"] = str(ceil(now - earlier))
        self.sent_at = earlier or now
        try:
            response = http.send(request)
        except (httpx.ConnectError, httpx.ConnectTimeout):
            self.sent_at = earlier
            raise
        if response.status_code in (502, 504):  # A proxy's words, and not the scheduler's.
            response.raise_for_status()
        if earlier and response.status_code == 409 and "Idempotency-Age" in response.headers:
            raise httpx.HTTPError("it does not remember as far back as the first attempt")
        return response


class Client:
    """Asks the first scheduler of SCHEDULER_URL that answers, and stays with it until it fails."""

    def __init__(self, options: Remote) -> None:
        login = Login.load(options.data_folder())
        self._urls = list(dict.fromkeys(options.scheduler_url or [login.url]))
        self.url = self._urls[0]
        self._answered = False
        is_up = self._urls == [login.url]
        # The token of `up` goes only to the address that `up` left with it.
        if token := options.dashboard_token or (login.token if is_up else ""):
            self._authorization = f"Bearer {token}"
        elif options.cron_secret:  # The scheduler's refusal says how to get a token from it.
            self._authorization = f"Basic {options.cron_secret}"
        else:
            raise BadInput("start `farcheck up`, or set SCHEDULER_URL and DASHBOARD_TOKEN")
        self._token_folder = options.data_folder() if token and not options.dashboard_token else None
        self._http = httpx.Client(trust_env=not is_up)  # no proxy can reach `up`, or should see its token

    def call(self, method: str, path: str, body: object = None, **query: Any) -> Any:
        with self._request(method, path, body, query, ANSWER_SECONDS) as response:
            content = response.read()
            return self._decode(content) if content else None

    def page(self, path: str, **query: Any) -> tuple[Any, int, int, int]:
        """Return one page of a list, the length of the list, the page's number and the number of pages."""
        with self._request("GET", path, None, query, ANSWER_SECONDS) as response:
            items, header = self._decode(response.read()), response.headers.get
        total = int(header("X-Total-Count", len(items)))
        return items, total, int(header("X-Page", 1)), int(header("X-Pages", 1))

    def text(self, path: str) -> str:
        with self._request("GET", path, None, {}, ANSWER_SECONDS) as response:
            return response.read().decode(errors="replace")

    def events(self, path: str) -> Iterator[Any]:
        with self._request("GET", path, None, {}, None) as response:
            for line in response.iter_lines():
                if line.startswith("data:"):
                    yield self._decode(line.removeprefix("data:"))

    def rival_leaders(self) -> list[str]:
        """The URLs of different schedulers that all lead, and still do after a hand-over would be over."""
        if len(self._urls) < 2 or len(before := self._leaders()) < 2:
            return []
        time.sleep(SETTLE_SECONDS)
        urls = [url for instance, url in self._leaders().items() if instance in before]
        return urls if len(urls) > 1 else []

    def _leaders(self) -> dict[str, str]:
        """A URL for each instance that says that it leads."""
        leaders: dict[str, str] = {}
        for url in self._urls:
            with suppress(httpx.HTTPError, ValueError, KeyError, TypeError):
                health = self._http.get(f"{url}/health", timeout=HEALTH_SECONDS).json()
                if health["role"] == "leader":
                    leaders.setdefault(health["instance"], url)
        return leaders

    @contextmanager
    def _request(
        self, method: str, path: str, body: object, query: dict[str, Any], seconds: float | None
    ) -> Iterator[httpx.Response]:
        parts: dict[str, Any] = {"params": query, "timeout": httpx.Timeout(seconds, connect=10)}
        parts["headers"] = {"Authorization": self._authorization}
        if body is not None:
            parts["content"] = msgspec.json.encode(body)
            parts["headers"]["Content-Type"] = "application/json"
        try:
            with closing(self._send(method, path, parts)) as response:
                if not response.is_success:
                    raise self._error(response)
                yield response
        except httpx.HTTPError as error:
            doubt = "" if method == "GET" else _DOUBT
            raise Unavailable(f"lost the scheduler at {self.url}: {error}{doubt}") from None

    def _send(self, method: str, path: str, parts: dict[str, Any]) -> httpx.Response:
        """Try each scheduler in turn, and then once more if an action's answer was lost."""
        failures: dict[str, str] = {}
        action = None if method == "GET" else _Action()
        urls = sorted(self._urls, key=lambda url: url != self.url)
        for turn, url in enumerate(urls * 2, start=1):
            in_doubt = bool(action and action.sent_at)
            if turn > len(urls) and not in_doubt:
                break
            self.url, has_next = url, turn < len(urls)
            try:
                if in_doubt or (has_next and not self._answered):
                    self._check_health(url, must_know_keys=in_doubt)
                request = self._http.build_request(method, f"{url}/api{path}", **parts)
                response = action.send(self._http, request) if action else self._ask(request, has_next)
            except httpx.HTTPStatusError as error:
                error.response.close()
                failures.setdefault(url, f"it answered {error.response.status_code}")
            except httpx.HTTPError as error:
                failures.setdefault(url, str(error))
            else:
                self._answered = True
                return response
            self._answered = False
        where = ", or at ".join(f"{url}: {why}" for url, why in failures.items())
        if action and action.sent_at:
            raise Unavailable(f"lost the scheduler at {where}{_DOUBT}")
        raise Unavailable(f"cannot reach the scheduler at {where}")

    def _check_health(self, url: str, *, must_know_keys: bool) -> None:
        """A paused scheduler, or the proxy of a dead one, would still take the request."""
        health = self._http.get(f"{url}/health", timeout=HEALTH_SECONDS).raise_for_status()
        # The versions that report no role also ignore Idempotency-Key.
        if must_know_keys and '"role"' not in health.text:
            raise httpx.HTTPError("it cannot tell a repeat from a new request")

    def _ask(self, request: httpx.Request, has_next: bool) -> httpx.Response:
        response = self._http.send(request, stream=True)
        return response.raise_for_status() if has_next and response.is_server_error else response

    def _error(self, response: httpx.Response) -> Exception:
        message = f"{self.url} answered {response.status_code}"
        with suppress(ValueError, KeyError, TypeError):
            message = msgspec.json.decode(response.read())["error"]
        if response.status_code == 401:
            message = f"the scheduler at {self.url} refused the request: {message}"
            if self._token_folder:
                message += f". The token came from {self._token_folder}: set DATA_DIR as it is for `up`"
        is_ours = response.is_client_error and response.status_code not in (408, 429)
        return BadInput(message) if is_ours else Unavailable(message)

    def _decode(self, content: bytes | str) -> Any:
        try:
            return msgspec.json.decode(content)
        except ValueError:
            raise Unavailable(f"{self.url} does not answer as a farcheck scheduler does") from None
