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

_SMALL_ROWS = """
-- A row is a result and its shape. What `rows` holds is moved into these in the background.
-- A shape is what many of a monitor's rows have in common, and its number is a hash of that.
CREATE TABLE shapes (
    shape INTEGER PRIMARY KEY, monitorId TEXT NOT NULL, workspaceId TEXT NOT NULL, jobType TEXT NOT NULL,
    url TEXT NOT NULL, method TEXT NOT NULL, trigger TEXT NOT NULL, requestStatus TEXT NOT NULL,
    certificateSubject TEXT, certificateIssuer TEXT,
    timing TEXT, headers TEXT, assertions TEXT, body TEXT, records TEXT, message TEXT
);
-- The latest cronTimestamp of each shape's results. It is apart so that a batch rewrites few pages.
CREATE TABLE shape_uses (shape INTEGER PRIMARY KEY, failed INTEGER NOT NULL, latest INTEGER NOT NULL);

-- `idHash` stands for the id, which is stored only if it is not the usual one.
-- The numbered columns fill the holes in the shape's texts. If the first is null, the text has none.
CREATE TABLE results (
    cronTimestamp INTEGER NOT NULL, idHash INTEGER NOT NULL, shape INTEGER NOT NULL, failed INTEGER NOT NULL,
    unusualId TEXT, failureOf TEXT, preflightOf TEXT, region TEXT NOT NULL, startedAfter INTEGER NOT NULL,
    error INTEGER NOT NULL, statusCode INTEGER, latency INTEGER NOT NULL, latencyUs INTEGER, dnsUs INTEGER,
    connectUs INTEGER, tlsUs INTEGER, ttfbUs INTEGER, transferUs INTEGER, selfDelayUs INTEGER,
    address TEXT, certificateExpires INTEGER, attempts INTEGER NOT NULL,
    mark1 INTEGER, mark2 INTEGER, mark3 INTEGER, mark4 INTEGER, mark5 INTEGER, mark6 INTEGER, mark7 INTEGER,
    mark8 INTEGER, mark9 INTEGER, mark10 INTEGER, mark11 INTEGER, mark12 INTEGER,
    header1 TEXT, header2 TEXT, header3 TEXT, header4 TEXT, header5 TEXT, header6 TEXT, header7 TEXT,
    header8 TEXT, header9 TEXT, header10 TEXT, assertion1 TEXT, assertion2 TEXT, assertion3 TEXT,
    assertion4 TEXT, body1 TEXT, body2 TEXT, record1 TEXT, message1 TEXT,
    UNIQUE (cronTimestamp, idHash)
);
CREATE INDEX results_by_age ON results (failed, cronTimestamp);
CREATE INDEX failed_results ON results (failureOf, cronTimestamp, region) WHERE failureOf IS NOT NULL;
CREATE INDEX preflight_results ON results (preflightOf) WHERE preflightOf IS NOT NULL;

-- PostgreSQL has no rowid to find the oldest rows by, and by default lets dead rows reach a fifth of a table.
-- postgres: CREATE INDEX hours_by_age ON hours (start);
-- postgres: CREATE INDEX days_by_age ON days (start);
-- postgres: ALTER TABLE results SET (autovacuum_vacuum_scale_factor = 0.02);
-- postgres: ALTER TABLE hours SET (autovacuum_vacuum_scale_factor = 0.02);
-- postgres: ALTER TABLE shape_uses SET (fillfactor = 50);
-- postgres: CREATE FUNCTION printf(text, VARIADIC anyarray) RETURNS text LANGUAGE sql STABLE PARALLEL SAFE
-- postgres:     AS 'SELECT format($1, VARIADIC $2)';

CREATE VIEW whole_results AS SELECT
    coalesce(unusualId, cronTimestamp || '/' || region || '/' || monitorId) AS id,
    monitorId, workspaceId, region, jobType, url, method, trigger,
    cronTimestamp, cronTimestamp + startedAfter AS timestamp, requestStatus, error, statusCode,
    CASE WHEN message1 IS NULL THEN message ELSE printf(message, message1) END AS message,
    latency, latencyUs, dnsUs, connectUs, tlsUs, ttfbUs, transferUs, selfDelayUs,
    CASE WHEN mark1 IS NULL THEN timing ELSE printf(timing, cronTimestamp + mark1, cronTimestamp + mark2,
    cronTimestamp + mark3, cronTimestamp + mark4, cronTimestamp + mark5, cronTimestamp + mark6,
    cronTimestamp + mark7, cronTimestamp + mark8, cronTimestamp + mark9, cronTimestamp + mark10,
    cronTimestamp + mark11, cronTimestamp + mark12) END AS timing,
    CASE WHEN header1 IS NULL THEN headers ELSE printf(headers, header1, header2, header3, header4, header5,
    header6, header7, header8, header9, header10) END AS headers,
    CASE WHEN assertion1 IS NULL THEN assertions ELSE printf(assertions, assertion1, assertion2, assertion3,
    assertion4) END AS assertions,
    CASE WHEN body1 IS NULL THEN body ELSE printf(body, body1, body2) END AS body,
    CASE WHEN record1 IS NULL THEN records ELSE printf(records, record1) END AS records,
    address, certificateExpires, certificateSubject, certificateIssuer, attempts, failureOf
FROM results CROSS JOIN shapes WHERE shapes.shape = results.shape;

DROP VIEW checks;
CREATE VIEW checks AS SELECT * FROM rows UNION ALL SELECT
    id, monitorId, workspaceId, region, jobType, url, method, trigger, cronTimestamp, timestamp,
    requestStatus, error, statusCode, message, latency, latencyUs, dnsUs, connectUs, tlsUs, ttfbUs,
    transferUs, selfDelayUs, timing, headers, assertions, body, records, address,
    certificateExpires, certificateSubject, certificateIssuer, attempts
FROM whole_results;
"""

_RETRIES = """
ALTER TABLE recent ADD retried INTEGER NOT NULL DEFAULT 0;
ALTER TABLE hours ADD retried INTEGER NOT NULL DEFAULT 0;
ALTER TABLE days ADD retried INTEGER NOT NULL DEFAULT 0;
"""

_MONTHS = """
-- Sums `hours` from `start`, the second day of a UTC month, up to `ends`, its last day at the latest.
CREATE TABLE months (
    monitor TEXT NOT NULL, start INTEGER NOT NULL, ends INTEGER NOT NULL,
    status BLOB NOT NULL, latency BLOB NOT NULL,
    UNIQUE (monitor, start)
);
CREATE INDEX months_by_age ON months (start, ends);

-- The last monitor whose earlier days have been summed, in the background. Empty once all have.
CREATE TABLE months_backfill (last_monitor TEXT NOT NULL);
INSERT INTO months_backfill VALUES ('');
"""

PART = "rows"
MIGRATIONS = (_FIRST, _SMALL_ROWS, _RETRIES, _MONTHS)
BULKY = ("days", "hours", "shape_uses", "shapes", "results", "rows", "months")
"""The large tables, in the order in which a damaged file's are saved."""
