"""The SQL that defines the current version of the database."""

import sqlite3

from mothtrap.records.mqtt_codec import RECORD_TYPES

DATABASE_VERSION = 2

# `body` is the record as JSON. `review`, `source` and `keyframe` are local; the rest is derived, for queries.
_RECORD_TABLE = """
CREATE TABLE IF NOT EXISTS {kind}s (
    trap TEXT NOT NULL,
    id TEXT NOT NULL,
    revision INTEGER NOT NULL,
    night TEXT,
    start_s REAL,
    name TEXT,              -- what it counts as, by its review if any; NULL if it does not count
    effort_min REAL,        -- of a night
    has_crop INTEGER NOT NULL DEFAULT 0,
    doubtful_boot TEXT,     -- the boot that created it, while its clock is untrusted
    review TEXT,
    body TEXT NOT NULL,
    {added_columns},
    UNIQUE (trap, id)
);
"""
RECORD_COLUMNS_SINCE_V2 = (
    "end_s REAL",
    "retracted INTEGER NOT NULL DEFAULT 0",
    "simulated INTEGER NOT NULL DEFAULT 0",
    "count INTEGER NOT NULL DEFAULT 1",  # the number of insects, by the review
    "confidence REAL",
    "status TEXT",  # of a night: get_reported_status
    "expected_count INTEGER",  # of a night: the number of visits that it reports
    "source TEXT",  # the row of `sources` that `process` derived it from
    "keyframe TEXT",
)

TABLES = "".join(
    _RECORD_TABLE.format(kind=kind, added_columns=", ".join(RECORD_COLUMNS_SINCE_V2)) for kind in RECORD_TYPES
) + (
    """
CREATE TABLE IF NOT EXISTS status (
    trap TEXT, kind TEXT, heard_s REAL NOT NULL, body TEXT NOT NULL, PRIMARY KEY (trap, kind)
);
CREATE TABLE IF NOT EXISTS state (key TEXT PRIMARY KEY, value BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS stores (trap TEXT PRIMARY KEY, store_id TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS messages (
    number INTEGER PRIMARY KEY,
    trap TEXT NOT NULL,
    sequence INTEGER NOT NULL,
    kind TEXT NOT NULL,
    payload BLOB NOT NULL,
    waiting INTEGER NOT NULL DEFAULT 1,
    UNIQUE (trap, sequence)
);
CREATE TABLE IF NOT EXISTS sources (
    id TEXT PRIMARY KEY,
    trap TEXT NOT NULL,
    night TEXT,
    camera TEXT NOT NULL,
    body TEXT NOT NULL,
    files BLOB NOT NULL,
    checkpoints BLOB
);
CREATE TABLE IF NOT EXISTS fingerprints (
    fingerprint INTEGER, source TEXT, PRIMARY KEY (fingerprint, source)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS received (
    trap TEXT, store_id TEXT,
    stored INTEGER NOT NULL,    -- every sequence number up to this one is stored
    newest INTEGER NOT NULL,
    gaps TEXT NOT NULL,         -- JSON: the first and last number of each missing range
    checksum INTEGER NOT NULL DEFAULT 0,
    checksum_after INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (trap, store_id)
);
CREATE TABLE IF NOT EXISTS set_aside (
    number INTEGER PRIMARY KEY, heard_s REAL, topic TEXT, reason TEXT, detail TEXT, payload BLOB
);
CREATE TABLE IF NOT EXISTS set_aside_counts (reason TEXT PRIMARY KEY, count INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS record_copies (
    trap TEXT, scope TEXT, store_id TEXT, kind TEXT, id TEXT,
    revision INTEGER NOT NULL, arrival INTEGER NOT NULL, body TEXT NOT NULL,
    PRIMARY KEY (trap, kind, id, store_id)
);
CREATE TABLE IF NOT EXISTS trap_conflicts (
    trap TEXT, type TEXT, time_s REAL NOT NULL, detail TEXT NOT NULL, PRIMARY KEY (trap, type)
);
CREATE TABLE IF NOT EXISTS health_history (
    trap TEXT, time_s REAL, body TEXT NOT NULL, PRIMARY KEY (trap, time_s)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS alerts (
    trap TEXT, type TEXT, subject TEXT, message TEXT NOT NULL, is_active INTEGER NOT NULL, is_sent INTEGER NOT NULL,
    PRIMARY KEY (trap, type, subject)
);
"""
)

# The value of `name` for an updated row, given its model's name in `{model_name}`.
COUNTED_NAME = """CASE
    WHEN {model_name} IS NULL OR {kind}s.review IS NULL THEN {model_name}
    WHEN EXISTS (
        SELECT 1 FROM {kind}s AS target WHERE target.trap = {kind}s.trap
        AND target.id = json_extract({kind}s.review, '$.merged_into') AND NOT target.retracted
    ) THEN NULL
    ELSE json_extract({kind}s.review, '$.taxon') END"""

_INDEXES = """
CREATE INDEX visits_by_night ON visits (night, trap, name, start_s, count);
CREATE INDEX visits_by_name ON visits (name, night, trap, count);
CREATE INDEX visits_to_review ON visits (name, night, trap, confidence) WHERE has_crop AND review IS NULL;
CREATE INDEX visits_reviewed ON visits (name, night) WHERE review IS NOT NULL;
CREATE INDEX visits_merged ON visits (trap, json_extract(review, '$.merged_into')) WHERE review IS NOT NULL;
CREATE INDEX visits_orphaned ON visits (night) WHERE retracted AND review IS NOT NULL;
CREATE INDEX visits_by_source ON visits (source) WHERE source IS NOT NULL;
CREATE INDEX flights_by_night ON flights (night, trap, name, start_s, count);
CREATE INDEX flights_by_name ON flights (name, night, trap, count);
CREATE INDEX flights_to_review ON flights (name, night, trap, confidence) WHERE has_crop AND review IS NULL;
CREATE INDEX flights_reviewed ON flights (name, night) WHERE review IS NOT NULL;
CREATE INDEX flights_by_start ON flights (start_s);
CREATE INDEX flights_orphaned ON flights (night) WHERE retracted AND review IS NOT NULL;
CREATE INDEX flights_by_source ON flights (source) WHERE source IS NOT NULL;
CREATE INDEX nights_by_night ON nights (night, trap, status, expected_count, effort_min, name, simulated);
CREATE INDEX nights_by_name ON nights (name, night, trap, effort_min);
CREATE INDEX outbox ON messages (number) WHERE waiting;
CREATE INDEX sources_by_trap ON sources (trap, night);
CREATE INDEX sources_by_camera ON sources (camera, night);
CREATE INDEX record_copies_by_scope ON record_copies (trap, scope);
"""

# Aggregates of `visits` that triggers maintain, so that a season's pages need not read its visits. For each table:
# its key columns, its sums, and the rows that it covers. `{row}` is `new`, `old` or `visits`.
_NAME_SUMS = {"count": "{row}.count", "unreviewed": "({row}.has_crop AND {row}.review IS NULL)"}
_TALLIES = {
    "tallies": (("night", "name"), _NAME_SUMS, "{row}.name IS NOT NULL"),
    "trap_tallies": (("trap", "night", "name"), _NAME_SUMS, "{row}.name IS NOT NULL"),
    "night_totals": (
        ("night", "trap"),
        {"count": "iif({row}.name IS NULL, 0, {row}.count)", "received": "1"},
        "NOT {row}.retracted",
    ),
}


def _build_tally_script() -> str:
    script, updates = "", ""
    for table, (keys, sums, condition) in _TALLIES.items():
        columns = [f"{key} TEXT" for key in keys] + [f"{name} INTEGER NOT NULL" for name in sums]
        key_values = ", ".join(f"{{row}}.{key}" for key in keys)
        script += f"CREATE TABLE {table} ({', '.join(columns)}, PRIMARY KEY ({', '.join(keys)})) WITHOUT ROWID;\n"
        script += (
            f"INSERT INTO {table} SELECT {key_values}, {', '.join(f'sum({value})' for value in sums.values())} "
            f"FROM visits WHERE {condition} GROUP BY {key_values};\n"
        ).format(row="visits")
        updates += (
            f"INSERT INTO {table} SELECT {key_values}, {', '.join('{sign}' + value for value in sums.values())} "
            f"WHERE {condition} ON CONFLICT DO UPDATE "
            f"SET {', '.join(f'{name} = {name} + excluded.{name}' for name in sums)}; "
        )
    add, remove = updates.format(row="new", sign="+"), updates.format(row="old", sign="-")
    counted_name = COUNTED_NAME.format(kind="visit", model_name="iif(retracted, NULL, '')")
    update_merged = (
        f"UPDATE visits SET name = {counted_name} "
        "WHERE review IS NOT NULL AND trap = new.trap AND json_extract(review, '$.merged_into') = +new.id; "
    )
    return f"""{script}
CREATE TRIGGER visit_added AFTER INSERT ON visits BEGIN {add} {update_merged} END;
CREATE TRIGGER visit_changed AFTER UPDATE OF night, name, count, has_crop, review, retracted ON visits
    BEGIN {remove} {add} END;
CREATE TRIGGER visit_deleted AFTER DELETE ON visits BEGIN {remove} END;
CREATE TRIGGER visit_retracted AFTER UPDATE OF retracted ON visits WHEN new.retracted != old.retracted
    BEGIN {update_merged} END;
"""


def create_tables(connection: sqlite3.Connection) -> None:
    """Create each missing base table, inside the current transaction."""
    _execute_script(connection, TABLES)


def create_derived_objects(connection: sqlite3.Connection) -> None:
    """Create the indexes, tallies and triggers from the contents of the base tables, and set the version."""
    _execute_script(connection, f"{_INDEXES}{_build_tally_script()}PRAGMA user_version = {DATABASE_VERSION}")


def _execute_script(connection: sqlite3.Connection, script: str) -> None:
    # Connection.executescript would commit the transaction.
    for statement in script.split(";\n"):
        connection.execute(statement)
