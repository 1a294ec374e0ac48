"""Reviews, merges, derived counts and the tallies that triggers maintain."""

import random
from datetime import timedelta
from functools import partial

import pytest
from msgspec.structs import replace

from mothtrap.config.uplink import StorageSettings
from mothtrap.records.night import TaxonCount
from mothtrap.records.review import Prediction
from mothtrap.store import Store
from mothtrap.store.reviews import carry_reviews, list_unmatched_reviews
from tests.support.records import NIGHT, get_dusk, make_crop, make_visit, review_record


def make_timed_visit(visit_id, start_s, end_s, x=0.5, **overrides):
    start, end = (get_dusk() + timedelta(seconds=time_s) for time_s in (start_s, end_s))
    return make_visit(visit_id, start=start, end=end, **{"box": (x, 0.5, 0.05, 0.05), **overrides})


def fetch_rows(store, query):
    return store.read(lambda connection: connection.execute(query).fetchall())


def replace_visits(store, new_visits):
    for visit in store.visits():
        store.put(replace(visit, state="retracted"))
    for visit in new_visits:
        store.put(visit)
    store.write(partial(carry_reviews, directory=store.directory, trap="meadow", night=NIGHT))
    return dict(fetch_rows(store, "SELECT id, name FROM visits WHERE NOT retracted"))


def test_max_simultaneous_honours_reviews_and_merges(store):
    visits = [make_timed_visit(str(index), *span) for index, span in enumerate([(0, 10), (10, 20), (15, 30), (40, 50)])]
    for visit in visits:
        store.put(visit)
    assert store.count_taxa("meadow", NIGHT) == (TaxonCount("Noctua pronuba", "species", 4, 2),)
    review_record(store, visits[2], "Noctua pronuba", merged_into="1")
    review_record(store, visits[0], None)
    assert store.count_taxa("meadow", NIGHT) == (TaxonCount("Noctua pronuba", "species", 2, 1),)
    review_record(store, visits[3], "Noctua comes", count=3)
    assert store.count_taxa("meadow", NIGHT)[0] == TaxonCount("Noctua comes", "species", 3, 3)
    assert store.count_taxa("meadow", NIGHT, apply_reviews=False) == (TaxonCount("Noctua pronuba", "species", 4, 2),)


def test_review_keeps_the_prediction_and_crop_that_it_was_made_on(store):
    store.put(make_visit(), make_crop(0))
    crop = store.crop_file(make_visit()).read_bytes()
    review_record(store, make_visit(), "Noctua comes")
    store.put(make_visit(taxon="Noctua", rank="genus", state="retracted"), make_crop(1))
    ((_, review),) = store.read(list_unmatched_reviews)
    assert review.prediction == Prediction("Noctua pronuba", "species", 0.9, "moths-1")
    assert store.crop_file(make_visit()).read_bytes() == crop


def test_review_moves_only_to_a_visit_that_overlaps_in_time_and_position(store):
    for visit_id, x in (("left", 0.1), ("right", 0.8)):
        store.put(visit := make_timed_visit(visit_id, 0, 60, x))
        review_record(store, visit, visit_id)
    new = [make_timed_visit("a", 2, 50, 0.11), make_timed_visit("b", 0, 60, 0.5), make_timed_visit("c", 70, 90, 0.8)]
    assert replace_visits(store, new) == {"a": "left", "b": "Noctua pronuba", "c": "Noctua pronuba"}
    assert [record.id for record, _ in store.read(list_unmatched_reviews)] == ["right"]


def test_ambiguous_review_is_not_carried(store):
    store.put(visit := make_timed_visit("old", 0, 60))
    review_record(store, visit, "Noctua comes")
    new = [make_timed_visit("a", 0, 60, 0.49), make_timed_visit("b", 0, 60, 0.51)]
    assert set(replace_visits(store, new).values()) == {"Noctua pronuba"}


def test_merge_follows_its_target_and_lapses_without_it(store):
    store.put(make_timed_visit("target", 0, 10))
    store.put(merged := make_timed_visit("merged", 20, 30))
    review_record(store, merged, "Noctua pronuba", merged_into="target")
    new = [make_timed_visit("a", 0, 10), make_timed_visit("b", 20, 30)]
    assert replace_visits(store, new) == {"a": "Noctua pronuba", "b": None}
    assert replace_visits(store, [make_timed_visit("c", 20, 30)]) == {"c": "Noctua pronuba"}


@pytest.mark.parametrize("is_live", [False, True])
def test_quota_never_evicts_a_reviewed_crop(tmp_path, is_live):
    with Store(tmp_path, StorageSettings(crops_mb=0.03), is_live=is_live) as store:
        store.put(make_visit("0"), make_crop())
        review_record(store, make_visit("0"), "Noctua comes")
        for number in range(1, 10):
            store.put(make_visit(str(number)), make_crop(number))
        assert [bool(store.crop_file(make_visit(visit_id))) for visit_id in "019"] == [True, False, True]


def test_tallies_equal_the_visits_after_random_changes(store):
    rng = random.Random(0)
    with store.batch():
        for _ in range(300):
            state, taxon = rng.choice(["closed", "closed", "retracted"]), rng.choice("AB")
            night = NIGHT + timedelta(days=rng.randrange(2))
            visit = make_visit(rng.choice("012345"), night, trap=rng.choice("xy"), state=state, taxon=taxon)
            store.put(visit, b"crop" if rng.random() < 0.02 else None)
            if rng.random() < 0.03:
                target = rng.choice([None, *"012345"])
                review_record(store, visit, rng.choice(["C", None]), count=rng.randint(1, 3), merged_into=target)
    sums = "sum(count), sum(has_crop AND review IS NULL) FROM visits WHERE name IS NOT NULL"
    for table, query in {
        "tallies WHERE count": f"night, name, {sums} GROUP BY 1, 2",
        "trap_tallies WHERE count": f"trap, night, name, {sums} GROUP BY 1, 2, 3",
        "night_totals WHERE received": "night, trap, sum(count * (name NOT NULL)), count(*) FROM visits "
        "WHERE NOT retracted GROUP BY 1, 2",
    }.items():
        assert fetch_rows(store, f"SELECT * FROM {table}") == sorted(fetch_rows(store, f"SELECT {query}")) != []
