"""Databases of version 1 open with all their contents."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from mothlab.fleet.reviews import list_reviewed_crops
from mothtrap.records.mqtt_codec import RECORD_TYPES
from mothtrap.records.visit import Visit
from mothtrap.store import Store
from mothtrap.store.schema import connect, save_record
from tests.support.records import make_flight, make_night, make_visit


def copy_fixture(name, tmp_path):
    return shutil.copytree(Path(__file__).parents[1] / "fixtures" / name, tmp_path / name)


def describe_schema(connection):
    objects = connection.execute("SELECT type, name FROM sqlite_master WHERE sql IS NOT NULL").fetchall()
    return {name: connection.execute(f"PRAGMA {kind}_info({name})").fetchall() for kind, name in objects}


def test_trap_directory_opens(tmp_path):
    with Store(directory := copy_fixture("store-v1", tmp_path)) as store:
        assert store.get(Visit, "meadow", "v1") == make_visit(revision=1)
        assert (store.get_flights(), store.get_nights()) == ([make_flight(revision=1)], [make_night(revision=1)])
        assert (store.put(make_visit()), store.put(make_visit("v2")), len(store.outbox)) == (1, 1, 4)
    assert [crop.taxon for crop in list_reviewed_crops(directory)] == ["Noctua comes"]


@pytest.mark.parametrize("read_only", [False, True])
def test_process_directory_opens_with_its_reviews(tmp_path, read_only):
    directory = copy_fixture("process-v1", tmp_path)
    content = (directory / "trap.db").read_bytes()
    with Store(directory, read_only=read_only) as store:
        assert [visit.frames for visit in store.visits("north")] == [18, 8, 14]
        assert all(store.crop_file(record) for record in [*store.visits(), *store.get_flights()])
        (night,) = store.get_nights()
        assert [count.taxon for count in store.count_taxa("north", night.night)] == ["Noctua comes", "unknown"]
    assert ((directory / "trap.db").read_bytes() == content) == read_only


def test_migrated_schema_and_columns_equal_those_of_a_new_database(tmp_path):
    path = copy_fixture("process-v1", tmp_path) / "trap.db"
    with closing(sqlite3.connect(path)) as old, old:
        old.execute("UPDATE nights SET body = json_set(body, '$.camera_min', 480, '$.degraded_min', 480)")
    columns = "id, start_s, end_s, retracted, confidence, effort_min, status, expected_count"
    with closing(connect(path)) as migrated, closing(connect(tmp_path / "new.db")) as new:
        assert describe_schema(migrated) == describe_schema(new)
        assert migrated.execute("SELECT status, name FROM nights").fetchall() == [("degraded", None)]
        for kind, record_type in RECORD_TYPES.items():
            for (body,) in migrated.execute(f"SELECT body FROM {kind}s"):
                save_record(new, msgspec.json.decode(body, type=record_type))
            query = f"SELECT {columns} FROM {kind}s ORDER BY id"
            assert migrated.execute(query).fetchall() == new.execute(query).fetchall()
