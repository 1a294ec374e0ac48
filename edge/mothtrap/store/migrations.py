"""Upgrade a database that an earlier version wrote."""

import sqlite3
from datetime import datetime

import msgspec

from mothtrap.records.mqtt_codec import RECORD_TYPES
from mothtrap.records.night import Night, get_effort_min, get_reported_status
from mothtrap.store.ddl import RECORD_COLUMNS_SINCE_V2, create_derived_objects, create_tables


def migrate_from_v1(connection: sqlite3.Connection) -> None:
    """Upgrade from version 1, inside the current transaction. Record bodies and messages are not modified."""
    connection.create_function("parse_time", 1, lambda text: text and datetime.fromisoformat(text).timestamp())
    query = "SELECT type, name FROM sqlite_master WHERE type IN ('index', 'trigger') AND sql IS NOT NULL"
    for object_type, name in connection.execute(query).fetchall():
        connection.execute(f'DROP {object_type} "{name}"')
    connection.execute("DROP TABLE tallies")
    for column in ("checksum", "checksum_after"):
        connection.execute(f"ALTER TABLE received ADD COLUMN {column} INTEGER NOT NULL DEFAULT 0")
    connection.execute("UPDATE received SET checksum_after = newest")
    for kind in RECORD_TYPES:
        for column in RECORD_COLUMNS_SINCE_V2:
            connection.execute(f"ALTER TABLE {kind}s ADD COLUMN {column}")
        connection.execute(
            f"UPDATE {kind}s SET retracted = json_extract(body, '$.state') IS 'retracted', "
            "confidence = json_extract(body, '$.confidence'), "
            "end_s = parse_time(json_extract(body, '$.end'))"
        )
    connection.execute(
        "UPDATE visits SET review = json_set(review, '$.prediction', json_object("
        "'taxon', json_extract(body, '$.taxon'), 'rank', json_extract(body, '$.rank'), "
        "'confidence', confidence, 'model', json_extract(body, '$.model'))) WHERE review IS NOT NULL"
    )
    for row_id, body in connection.execute("SELECT rowid, body FROM nights").fetchall():
        night = msgspec.json.decode(body, type=Night)
        connection.execute(
            "UPDATE nights SET effort_min = ?1, name = iif(?1 IS 0, NULL, name), status = ?2, expected_count = ?3 "
            "WHERE rowid = ?4",
            (get_effort_min(night), get_reported_status(night), sum(taxon.count for taxon in night.counts), row_id),
        )
    create_tables(connection)
    create_derived_objects(connection)
