"""Every link to a file or a heading resolves, and every page can be found."""

import re

import pytest

from tests.support.manual import PAGES, ROOT, prose_of, text_of

SOURCES = ("checker", "common", "farcheck", "scheduler", "deploy", "examples", "benchmarks")


def links(page):
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose_of(page)) if "://" not in link]


def anchors(page):
    """As GitHub derives them."""
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_links_of_a_page(page):
    assert [link for link in links(page) if not resolves(link, page)] == []


def test_the_readme_lists_every_page():
    assert {f"docs/{page.name}" for page in ROOT.glob("docs/*.md")} - set(links(ROOT / "README.md")) == set()


def test_the_pages_that_code_and_recipes_name():
    files = [ROOT / "docker-compose.yml", *(path for name in SOURCES for path in (ROOT / name).rglob("*"))]
    texts = [text_of(path) for path in files if path.suffix in (".py", ".html", ".toml", ".yaml", ".yml")]
    named = {link for text in texts for link in re.findall(r"docs/[\w-]+\.md(?:#[\w-]+)?", text)}
    assert named
    assert [link for link in named if not resolves(link, ROOT / "README.md")] == []
