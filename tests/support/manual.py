"""Reads the manual's pages, code blocks and tables."""

import re
from pathlib import Path
from textwrap import dedent

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("deploy/*/*.md")])
FENCED = re.compile(r"(?ms)^ *```(\w*)\n(.*?)^ *```")


def text_of(page):
    return page.read_text(encoding="utf-8")


def prose_of(page):
    return FENCED.sub("", text_of(page))


def blocks_of(page, *languages):
    return [dedent(block) for language, block in FENCED.findall(text_of(page)) if language in languages]


def spans(text):
    """What is in backticks."""
    return re.findall(r"`([^`]+)`", text)


def rows(page, title, section=""):
    """The cells of the tables whose first column has this title: all of them, or those under a heading."""
    text = prose_of(ROOT / "docs" / page)
    if section:
        text = text.partition(f"# {section}\n")[2].partition("\n#")[0]
    tables = re.findall(rf"(?m)^\| {re.escape(title)} \|.*\n\|[-|]+\n((?:\|.*\n)+)", text)
    assert tables, f"{page} has no table that starts with {title}"
    lines = "".join(tables).splitlines()
    return [[cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in lines]


def names(page, title, section=""):
    """The names in those tables' first column."""
    return {name for first, *_ in rows(page, title, section) for name in spans(first)}


def pairs(page, title):
    """Each name in the first column, with each in the second."""
    return {(a, b) for first, second, *_ in rows(page, title) for a in spans(first) for b in spans(second)}
