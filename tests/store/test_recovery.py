import os
import shutil
from pathlib import Path

import pytest

from mothtrap.store import Store
from mothtrap.store.recovery import open_salvaged
from tests.support.records import make_visit, review_record

VISIT_COUNT = 300


@pytest.fixture(scope="module")
def intact_path(tmp_path_factory):
    with Store(tmp_path_factory.mktemp("intact")) as store, store.batch():
        for number in range(VISIT_COUNT):
            store.put(make_visit(str(number)))
        review_record(store, make_visit("0"), "Noctua comes")
    return store.directory / "trap.db"


def salvage(path):
    with open_salvaged(path) as (connection, error_count):
        return *connection.execute("SELECT count(*), count(review) FROM visits").fetchone(), error_count


def test_intact_databases_of_both_versions_are_recovered_without_errors(intact_path):
    assert salvage(intact_path) == (VISIT_COUNT, 1, 0)
    assert salvage(Path(__file__).parents[1] / "fixtures" / "process-v1" / "trap.db") == (3, 2, 0)


@pytest.mark.parametrize("lost_bytes", [100, 4096, 40_000])
def test_truncated_database_yields_the_rows_before_the_cut(intact_path, tmp_path, lost_bytes):
    path = shutil.copy(intact_path, tmp_path / "cut.db")
    os.truncate(path, path.stat().st_size - lost_bytes)
    content = path.read_bytes()
    visit_count, review_count, _ = salvage(path)
    assert visit_count >= VISIT_COUNT - 10 - lost_bytes // 800
    assert (review_count, path.read_bytes()) == (1, content)


def test_records_on_an_overwritten_page_are_rebuilt_from_their_messages(intact_path, tmp_path):
    content = bytearray(intact_path.read_bytes())
    offset = content.index(b'{"id":"150"') // 4096 * 4096
    content[offset : offset + 4096] = bytes(4096)
    (tmp_path / "damaged.db").write_bytes(content)
    visit_count, _, error_count = salvage(tmp_path / "damaged.db")
    assert (visit_count, error_count > 0) == (VISIT_COUNT, True)


@pytest.mark.parametrize("content", [b"", b"not a database" * 1000])
def test_unreadable_file_yields_no_rows_and_errors(tmp_path, content):
    (tmp_path / "damaged.db").write_bytes(content)
    visit_count, _, error_count = salvage(tmp_path / "damaged.db")
    assert (visit_count, error_count > 0) == (0, True)
