"""A file whose space is taken in advance, so that alert state can be kept in it when the disk is full."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

NAME = "alerts.reserve"
SIZE = 1 << 20
_LENGTH = 4


class ReserveFile:
    """It holds a length and a copy of that length, and is only ever overwritten in place."""

    def __init__(self, folder: Path, size: int = SIZE) -> None:
        """With a size of zero, nothing is created until there is a copy to keep."""
        self._path = folder / NAME
        self._left = b""
        if size or os.path.exists(self._path):  # noqa: PTH110 - Path.exists raises in a closed folder
            with suppress(OSError), self._open() as file:
                content = file.read()
                self._left = content[_LENGTH : _LENGTH + int.from_bytes(content[:_LENGTH])]
                file.write(bytes(max(0, size - len(content))))

    def take(self) -> list[bytes]:
        left, self._left = self._left, b""
        return [left] if left else []

    async def keep(self, copy: bytes) -> bool:
        if await asyncio.to_thread(self._write, copy):
            return True
        await asyncio.to_thread(self._write, b"")  # An older copy would bring back alerts that have ended.
        return False

    def _open(self) -> BinaryIO:
        self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
        return os.fdopen(os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600), "r+b")

    def _write(self, copy: bytes) -> bool:
        try:
            with self._open() as file:
                file.write(len(copy).to_bytes(_LENGTH) + copy)
                file.flush()
                os.fsync(file.fileno())
        except OSError:
            return False
        return True
