"""Regular expressions and JSONPath, compiled the same way where they are validated and where they run."""

from functools import lru_cache
from typing import Any


@lru_cache(maxsize=1024)
def compile_pattern(pattern: str) -> Any:
    """A linear-time regular expression. Raises ValueError."""
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise ValueError(f"not a regular expression in RE2 syntax: {error.args[0].decode()}") from None


@lru_cache(maxsize=1024)
def compile_path(path: str) -> Any:
    """Raises ValueError."""
    import jsonpath

    try:
        return jsonpath.compile(path)
    except jsonpath.JSONPathError as error:
        raise ValueError(f"not a JSONPath: {error.args[0]}") from None
