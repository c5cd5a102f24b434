"""Numbered pages of a list."""

from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")


class Page(NamedTuple, Generic[T]):
    items: Sequence[T]
    total: int
    page: int
    pages: int


def page_of(items: Sequence[T], page: int, size: int) -> Page[T]:
    """A page past the end gives the last one."""
    pages = max(1, -(-len(items) // size))
    page = min(page, pages)
    return Page(items[(page - 1) * size : page * size], len(items), page, pages)
