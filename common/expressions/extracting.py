"""A regular expression that takes one piece out of a text."""

from functools import lru_cache

from common.expressions.cpu_allowance import spend
from common.expressions.matching import Pattern

_GROUP_COST = 10
"""How many times slower RE2 may be when it must also follow a group."""


class Extractor(Pattern):
    """A pattern with exactly one group. Raises ValueError."""

    def __init__(self, pattern: str) -> None:
        import re2

        super().__init__(pattern)
        self._grouped = re2.compile(pattern)
        if self._grouped.groups != 1:
            raise ValueError("needs exactly one group in ( ) around the value; write any other as (?: )")

    def first(self, text: str) -> str | None:
        """The group of the first match. The slow search for it covers only the match."""
        data = self._encode(text)
        if (match := self._compiled.search(data)) is None:
            return None
        start, end = match.span()
        spend((end - start) * self._ns_per_byte * _GROUP_COST)
        group: bytes = self._grouped.fullmatch(data, start, end)[1] or b""
        return group.decode(errors="replace")


compile_extractor = lru_cache(maxsize=1024)(Extractor)
