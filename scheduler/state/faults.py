"""Tells a full or failing disk, and damaged data, from other errors."""

import errno
import shutil
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import zstandard

from common.errors import Unavailable

T = TypeVar("T")

DECODE_ERRORS = (msgspec.DecodeError, zstandard.ZstdError, UnicodeDecodeError)
_DISK_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)
_LOG_INDEX_BYTES = 32_768
_DISK_CODES = (
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_BUSY,
)


class NothingStored(Unavailable):
    """The database is new, and the disk has refused its tables. So there is nothing in it to be missed."""


class Undecodable(Exception):
    """A stored value cannot be decoded. Raising this in a transaction gets the value's row deleted."""

    def __init__(self, value: object, reason: object) -> None:
        super().__init__(f"a stored value cannot be decoded: {reason}")
        self.value = value


def decoded(decode: Callable[..., T], value: Any, **options: Any) -> T:
    """Decode a stored value, as in `decoded(msgspec.json.decode, blob, type=Event)`, in a transaction."""
    try:
        return decode(value, **options)
    except (*DECODE_ERRORS, ValueError, TypeError) as error:
        raise Undecodable(value, error) from error


def is_disk_error(error: Exception) -> bool:
    return error.errno in _DISK_ERRNOS if isinstance(error, OSError) else result_code(error) in _DISK_CODES


def disk_reason(error: Exception, folder: Path) -> str:
    """The error in words. SQLite says only "disk I/O error" if there is no room for the index of its log."""
    with suppress(OSError):
        if result_code(error) == sqlite3.SQLITE_IOERR and shutil.disk_usage(folder).free < _LOG_INDEX_BYTES:
            return f"{error}, and the disk is full"
    return str(getattr(error, "strerror", error))


def is_damage(error: Exception) -> bool:
    return (
        isinstance(error, Undecodable)
        or result_code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
        or str(error) == "unsupported file format"
    )


def result_code(error: Exception) -> int:
    """SQLite's primary result code, or 0 if the error has none."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
