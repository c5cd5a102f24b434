"""Numbered pages of a list. A page past the end gives the last one."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Annotated, Generic, NamedTuple, TypeVar

from msgspec import Meta, Struct

T = TypeVar("T")

PageNumber = Annotated[int, Meta(ge=1)]
PAGE_HEADERS = {"X-Total-Count": "total", "X-Page": "page", "X-Pages": "pages"}


class Page(NamedTuple, Generic[T]):
    items: Sequence[T]
    total: int
    page: int
    pages: int


class PagedObject(Struct):
    """The base of a page that the API sends as an object: its place in the whole list."""

    total: int
    page: int
    pages: int


class PagedList(list[T]):
    """A page that the API sends as a plain array, with its place in the whole list in PAGE_HEADERS."""

    def __init__(self, items: Iterable[T], total: int, page: int, pages: int) -> None:
        super().__init__(items)
        self.total, self.page, self.pages = total, page, pages

    def headers(self) -> dict[str, str]:
        return {header: str(getattr(self, name)) for header, name in PAGE_HEADERS.items()}


def page_of(items: Sequence[T], page: int, size: int) -> Page[T]:
    page, pages = place_of(len(items), page, size)
    return Page(items[(page - 1) * size : page * size], len(items), page, pages)


async def read_page(
    read: Callable[[int, int], Awaitable[Iterable[T]]], total: int, page: int, size: int
) -> PagedList[T]:
    """One page of a stored list of `total` items. `read` takes a limit and an offset."""
    page, pages = place_of(total, page, size)
    return PagedList(await read(size, (page - 1) * size), total, page, pages)


def place_of(total: int, page: int, size: int) -> tuple[int, int]:
    """Return the page to show, and how many there are."""
    pages = max(1, -(-total // max(1, size)))
    return min(page, pages), pages
