"""The `statusPage` section."""

import re
from typing import Any
from urllib.parse import quote, urlsplit

from scheduler.config.yaml import values
from scheduler.config.yaml.section import Section

KEYS = ("title", "logo", "link")
_PLAIN_HOST = re.compile(r"[a-z0-9-]+(\.[a-z0-9-]+)*(:\d+)?", re.IGNORECASE)


def read_status_page(section: Section | None) -> dict[str, Any]:
    """Return the fields of Config that the section sets."""
    readers = {"title": values.label, "logo": logo_url, "link": link_url}
    given = {key: section and section.get(key, read, "", "shown") for key, read in readers.items()}
    return {f"status_{key}": value for key, value in given.items() if value}


def policy_source(url: str) -> str:
    """Write a logo's URL as a Content-Security-Policy source that allows only that file."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc}{quote(parts.path, safe='/%!$&()*+=:@')}"


def link_url(text: str) -> str:
    if "@" in urlsplit(url := values.web_url(text)).netloc:
        raise values.BadValue("is shown to the public, so it must not hold a user or a password")
    return url


def logo_url(text: str) -> str:
    parts = urlsplit(url := link_url(text))
    if not _PLAIN_HOST.fullmatch(parts.netloc):
        raise values.BadValue(
            "needs a host that is an IPv4 address, or a name of ASCII letters, digits and hyphens"
        )
    if not parts.path.rpartition("/")[2].strip("."):
        raise values.BadValue("must be the URL of an image file, such as https://shop.example/logo.svg")
    return url
