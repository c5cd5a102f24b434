"""The tables of the row store. A released step is never edited: append another."""

_FIRST = """
-- In order of arrival. Ids begin with the time, so a batch touches few pages of their index;
-- an index of every row by monitor would cost a page for each row written.
CREATE TABLE rows (
    id TEXT NOT NULL UNIQUE, monitorId TEXT NOT NULL, workspaceId TEXT NOT NULL, region TEXT NOT NULL,
    jobType TEXT NOT NULL, url TEXT NOT NULL, method TEXT NOT NULL, trigger TEXT NOT NULL,
    cronTimestamp INTEGER NOT NULL, timestamp INTEGER NOT NULL,
    requestStatus TEXT NOT NULL, error INTEGER NOT NULL, statusCode INTEGER, message TEXT,
    latency INTEGER NOT NULL, latencyUs INTEGER, dnsUs INTEGER, connectUs INTEGER, tlsUs INTEGER,
    ttfbUs INTEGER, transferUs INTEGER, selfDelayUs INTEGER,
    timing TEXT, headers TEXT, assertions TEXT, body TEXT, records TEXT, address TEXT,
    certificateExpires INTEGER, certificateSubject TEXT, certificateIssuer TEXT, attempts INTEGER NOT NULL
);
CREATE INDEX failures ON rows (monitorId, cronTimestamp, region)
    WHERE requestStatus = 'error' AND trigger = 'cron';
CREATE INDEX canaries ON rows (monitorId) WHERE trigger = 'preflight';
CREATE VIEW checks AS SELECT * FROM rows;

-- Rows from before this time may have been deleted, so their ids no longer reveal a repeat.
CREATE TABLE pruned (before INTEGER NOT NULL);
INSERT INTO pruned VALUES (0);

CREATE TABLE quarantine (receivedAt INTEGER NOT NULL, reason TEXT NOT NULL, line TEXT NOT NULL);

CREATE TABLE regions (number INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE);

-- Each scheduled check has one sample, which is either here or in `hours`.
CREATE TABLE recent (
    monitor TEXT, start INTEGER, serial INTEGER,
    failed INTEGER NOT NULL, degraded INTEGER NOT NULL, sample BLOB NOT NULL,
    PRIMARY KEY (monitor, start, serial)
) WITHOUT ROWID;

CREATE TABLE hours (
    monitor TEXT NOT NULL, start INTEGER NOT NULL,
    checks INTEGER NOT NULL, failed INTEGER NOT NULL, degraded INTEGER NOT NULL, samples BLOB NOT NULL,
    UNIQUE (monitor, start)
);

-- Sums `hours`. The histograms are null until the day is over, and again after a late row.
CREATE TABLE days (
    monitor TEXT NOT NULL, start INTEGER NOT NULL,
    checks INTEGER NOT NULL, failed INTEGER NOT NULL, degraded INTEGER NOT NULL,
    status BLOB, latency BLOB, dns BLOB, connect BLOB, tls BLOB, ttfb BLOB, transfer BLOB,
    UNIQUE (monitor, start)
);
CREATE INDEX open_days ON days (start) WHERE status IS NULL;
"""

MIGRATIONS = (_FIRST,)
