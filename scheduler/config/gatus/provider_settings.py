"""Reads one provider's settings, and writes them into an Apprise URL or a webhook."""

import json
from urllib.parse import quote

from scheduler.config.gatus.notes import Level, note
from scheduler.config.gatus.reading import Data, Untranslatable, flag, is_set, text, texts
from scheduler.config.schema.export import given
from scheduler.config.yaml.section import Section, variables_in

NOT_SETTINGS = ("default-alert", "overrides", "group")


class Provider:
    """A provider's settings. It remembers which were read, and the variables that go into an Apprise URL."""

    def __init__(self, section: Section) -> None:
        self.section = section
        self.read = set(NOT_SETTINGS)
        self._values: dict[str, str] = {}

    def get(self, key: str, default: str = "") -> str:
        self.read.add(key)
        return text(self.section, key).strip() or default

    def __getitem__(self, key: str) -> str:
        if not (value := self.get(key)):
            raise Untranslatable(f"it has no {key}")
        return value

    def known(self, key: str, default: str) -> str:
        """A setting that decides what is written, so the import must know its value."""
        if not variables_in(value := self.get(key, default)):
            return value
        note(self.section, key, Level.CHANGED, f"this cannot be a variable, and is taken as {default}")
        return default

    def many(self, key: str) -> list[str]:
        self.read.add(key)
        return [part.strip() for item in texts(self.section, key) for part in item.split(",") if part.strip()]

    def encoded(self, name: str, value: str) -> str:
        """Text for an Apprise URL. A variable goes under `values`, to be encoded once it is known."""
        if not variables_in(value):
            return quote(value, safe="")
        self._values[name] = value
        return f"{{{{{name}}}}}"

    def part(self, key: str) -> str:
        return self.encoded(key, self[key])

    def parts(self, key: str) -> str:
        if not (items := self.many(key)):
            raise Untranslatable(f"it has no {key}")
        return "/".join(self.encoded(f"{key}-{number}", item) for number, item in enumerate(items, 1))

    def apprise(self, url: str, **options: str) -> Data:
        query = "&".join(f"{name}={self.encoded(name, value)}" for name, value in options.items() if value)
        return given({"kind": "apprise", "url": f"{url}?{query}" if query else url, "values": self._values})

    def insecure(self) -> str:
        """Apprise's `verify` option."""
        self.read.add("client")
        return "no" if (client := self.section.mapping("client")) and flag(client, "insecure") else ""

    def unread(self) -> list[str]:
        return [key for key in self.section if key not in self.read and is_set(self.section, key)]


def post(url: str, body: Data, headers: Data | None = None, states: tuple[str, str] | None = None) -> Data:
    return given(
        {
            "kind": "webhook",
            "url": url,
            "headers": given(headers or {}),
            "body": json.dumps(given(body), ensure_ascii=False),
            "states": states and {"firing": states[0], "resolved": states[1]},
        }
    )


def bearer(token: str) -> Data:
    return {"Authorization": token and f"Bearer {token}"}


def apprise_accepts(url: str) -> bool:
    import logging

    import apprise  # slow to import

    logger = logging.getLogger("apprise")
    before, logger.disabled = logger.disabled, True  # It would log the URL.
    try:
        return apprise.Apprise.instantiate(url) is not None
    finally:
        logger.disabled = before
