"""Who is logged in. Sessions outlast a restart, and end with a logout or a new DASHBOARD_TOKEN."""

import hmac
import os
import secrets
import sqlite3

from common.clock import DAY, Clock
from scheduler.store.database import Database

LIFETIME = 30 * DAY
MAX_SESSIONS = 1000
_MIGRATIONS = ["CREATE TABLE sessions (key TEXT PRIMARY KEY, expires INTEGER NOT NULL)"]


class Sessions:
    """Only a keyed hash of each cookie is kept, so a copy of the database logs nobody in."""

    def __init__(self, db: Database, token: str, clock: Clock) -> None:
        db.migrate("sessions", _MIGRATIONS)
        self._db = db
        self._token = os.fsencode(token)
        self._clock = clock
        self._expiry: dict[str, int] = {}

    async def load(self) -> None:
        self._expiry = await self._db.read(_stored)

    def is_valid(self, cookie: str) -> bool:
        return self._expiry.get(self._sign("session", cookie), 0) > self._clock()

    def csrf_token(self, cookie: str) -> str:
        return self._sign("csrf", cookie)

    async def begin(self) -> str:
        cookie = secrets.token_urlsafe(32)
        key, expires = self._sign("session", cookie), self._clock() + LIFETIME

        def write(db: sqlite3.Connection) -> dict[str, int]:
            db.execute("INSERT INTO sessions VALUES (?, ?)", (key, expires))
            db.execute("DELETE FROM sessions WHERE rowid <= last_insert_rowid() - ?", (MAX_SESSIONS,))
            return _stored(db)

        self._expiry = await self._db.write(write)
        return cookie

    async def end(self, cookie: str) -> None:
        key = self._sign("session", cookie)
        await self._db.write(lambda db: db.execute("DELETE FROM sessions WHERE key = ?", (key,)))
        self._expiry.pop(key, None)

    def _sign(self, purpose: str, cookie: str) -> str:
        return hmac.digest(self._token, os.fsencode(f"{purpose}:{cookie}"), "sha256").hex()


def _stored(db: sqlite3.Connection) -> dict[str, int]:
    return dict(db.execute("SELECT key, expires FROM sessions"))
