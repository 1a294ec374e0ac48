import csv
import os
import shutil
from datetime import timedelta
from pathlib import Path

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect

from mothlab.fleet.database import open_for_reading
from mothlab.fleet.queries.records import load_record
from mothlab.fleet.reviews import list_reviewed_crops, list_reviewed_flights
from mothlab.web.app import create_app
from mothtrap.kernels.events import make_events
from mothtrap.store.keyframes import KeyframeLocation
from tests.support.records import NIGHT, get_dusk, make_crop, make_flight, make_night, make_visit


def add_visits(store, count, prefix="", crop=None, **fields):
    """The page lists them in the order of their ids."""
    with store.batch():
        for index in reversed(range(count)):
            store.put(make_visit(f"{prefix}{index}", **fields), make_crop(index) if crop is None else crop)


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def rename(page, name, note=None):
    press_keys(page, "r")
    page.keyboard.type(name)
    if note:
        page.fill("[name=note]", note)
    press_keys(page, "Enter")
    expect(page.locator("dialog")).to_be_hidden()


def expect_states(page, *states):
    """Wait until the first cards have `states`."""
    for index, state in enumerate(states):
        expect(page.locator(".card").nth(index)).to_have_attribute("data-state", state)


def load_review(store, record_id, kind="visit"):
    with open_for_reading(store.directory) as connection:
        return load_record(connection, kind, "meadow", record_id).review


def get_reviewed_taxa(store):
    return {crop.visit_id: crop.taxon for crop in list_reviewed_crops(store.directory)}


def test_keyboard_review_updates_counts_and_ends(store, open_page):
    add_visits(store, 5)
    page = open_page("/review")
    expect(page.locator("#remaining")).to_have_text("5 left")
    page.fill("#reviewer", "A reviewer")
    press_keys(page, "Enter", "x")
    rename(page, "noctua comes")
    press_keys(page, "s")
    expect(page.locator("#remaining")).to_have_text("2 left")
    press_keys(page, "u")
    expect(page.locator("#toast")).to_contain_text("Undone")
    expect(page.locator("#remaining")).to_have_text("3 left")
    press_keys(page, "a", "Enter", "n")
    expect(page.locator("#end")).to_contain_text("Nothing is left to review")
    assert get_reviewed_taxa(store) == {"0": None, "1": "Noctua comes", **dict.fromkeys("234", "Noctua pronuba")}
    page.goto("/review?done=1&taxon=Noctua+comes")
    expect(page.locator(".card")).to_contain_text("Model: Noctua pronuba")
    expect(page.locator("#inspector")).to_contain_text("Reviewed by A reviewer")


def test_stale_tab_keeps_newer_review_and_is_told(store, open_page):
    add_visits(store, 2)
    stale_page, page = open_page("/review"), open_page("/review")
    rename(page, "Noctua comes", note="worn")
    expect_states(page, "named")
    press_keys(stale_page, "a", "Enter")
    expect(stale_page.locator("#error-banner")).to_contain_text("1 not changed")
    expect(stale_page.locator(".card.conflict")).to_contain_text("Noctua comes")
    assert get_reviewed_taxa(store) == {"0": "Noctua comes", "1": "Noctua pronuba"}
    press_keys(stale_page, "u")
    expect_states(stale_page, "named", "open")
    assert load_review(store, "0").note == "worn"


def test_confirming_all_keeps_a_rejection(store, open_page):
    add_visits(store, 1)
    page = open_page("/review")
    press_keys(page, "x", "a", "Enter")
    expect(page.locator("#toast")).to_contain_text("Already reviewed")
    expect_states(page, "rejected")
    assert get_reviewed_taxa(store) == {"0": None}


def test_inexact_names_are_offered_a_correction_or_need_confirmation(store, open_page):
    add_visits(store, 2, taxon="Lepidoptera", rank="order")
    page = open_page("/review")
    expected_suggestions = {
        "Noctua pronubba": "Noctua pronuba",
        "N. pronuba": "Noctua pronuba",
        "Noctua pronuba/comes": "Noctua pronuba",
        "large yellow und": "Noctua pronuba",
        "Rosy maple": None,
        "123": None,
    }
    for text, suggestion in expected_suggestions.items():
        press_keys(page, "r")
        page.fill("[name=taxon]", text)
        press_keys(page, "Enter")
        expect(page.locator("#name-message")).to_contain_text("is not a known name")
        if suggestion:
            expect(page.locator("#suggestions [aria-selected=true]")).to_contain_text(suggestion)
        press_keys(page, "Escape")
    assert get_reviewed_taxa(store) == {}
    press_keys(page, "r")
    page.fill("[name=taxon]", "spider")
    expect(page.locator("#suggestions")).to_contain_text("Araneae")
    page.locator("#suggestions li", has_text="Araneae").first.click()
    press_keys(page, "r")
    page.fill("[name=taxon]", "grey micro 3")
    press_keys(page, "Enter")
    page.click("#add-name")
    expect_states(page, "named", "named")
    reviews = [load_review(store, record_id) for record_id in "01"]
    assert [(review.taxon, review.rank) for review in reviews] == [("Araneae", "order"), ("grey micro 3", "unknown")]


def test_search_resolves_other_names_and_puts_the_site_list_first(store, tmp_path):
    (tmp_path / "site.txt").write_text("Noctua pronuba\nXestia xanthographa\n")
    client = create_app(store.directory, species_list=tmp_path / "site.txt").test_client()
    assert client.get("/taxa?text=large+yellow+underwing").json["match"]["taxon"] == "Noctua pronuba"
    assert client.get("/taxa?text=Plusia+gamma").json["match"]["taxon"] == "Autographa gamma"
    local = [entry["taxon"] for entry in client.get("/taxa?text=xest").json["suggestions"] if entry["is_local"]]
    assert "Xestia xanthographa" in local


def test_dialog_holds_the_name_and_note(store, open_page):
    add_visits(store, 1)
    page = open_page("/review")
    rename(page, "Noctua comes", note="worn")
    press_keys(page, "r")
    expect(page.locator("[name=taxon]")).to_have_value("Noctua comes")
    expect(page.locator("[name=note]")).to_have_value("worn")
    page.keyboard.type("Noctua orbona")
    press_keys(page, "Enter")
    expect(page.locator(".card[data-state=named]")).to_contain_text("Noctua orbona")
    assert load_review(store, "0").note == "worn"


def test_cancelled_text_does_not_reach_the_next_dialog(store, open_page):
    add_visits(store, 2)
    page = open_page("/review")
    press_keys(page, "r")
    page.keyboard.type("Agrotis")
    press_keys(page, "Escape", "ArrowRight", "r")
    expect(page.locator("[name=taxon]")).to_have_value("")
    page.keyboard.type("Noctua comes")
    press_keys(page, "Enter")
    expect_states(page, "open", "named")
    assert get_reviewed_taxa(store) == {"1": "Noctua comes"}


def test_hung_server_shows_not_saved_until_a_retry_succeeds(store, open_page):
    add_visits(store, 3)
    page = open_page("/review", mock_clock=True)
    hung_requests = []
    page.route("**/review", lambda route: hung_requests.append(route))
    press_keys(page, "Enter", "x")
    expect_states(page, "saving", "saving", "open")
    page.clock.run_for(10_000)
    expect(page.locator("#error-banner")).to_contain_text("Not saved")
    expect_states(page, "failed", "failed")
    press_keys(page, "n")
    expect(page.locator("#toast")).to_contain_text("not saved")
    expect(page.locator("#remaining")).to_have_text("3 left")
    hung_requests[0].abort()
    page.unroute("**/review")
    page.click("#error-banner button")
    expect_states(page, "named", "rejected")
    assert get_reviewed_taxa(store) == {"0": "Noctua pronuba", "1": None}


@pytest.mark.parametrize("reloads", [False, True])
def test_undo_returns_to_the_previous_page(store, open_page, reloads):
    add_visits(store, 1, "a", taxon="Agrotis puta")
    add_visits(store, 1, "n")
    page = open_page("/review")
    press_keys(page, "x", "n")
    if reloads:
        expect(page.locator(".card")).to_contain_text("Noctua pronuba")
        page.reload()
        expect(page.locator(".card")).to_contain_text("Noctua pronuba")
    press_keys(page, "u")
    expect(page.locator("#toast")).to_contain_text("Undone")
    expect(page.locator(".card.focused[data-state=open]")).to_contain_text("Agrotis puta")
    assert get_reviewed_taxa(store) == {}


def test_paging_passes_skipped_crops_and_offers_them_again(store, open_page):
    add_visits(store, 62, crop=make_crop())
    page = open_page("/review")
    press_keys(page, "x", "n")
    expect(page.locator(".card")).to_have_count(2)
    press_keys(page, "n")
    expect(page.locator("#end")).to_contain_text("61 left")
    page.click("#restart")
    expect(page.locator(".card").first).to_have_attribute("data-id", "1")


def test_touch_selection_is_visible_after_scrolling(store, open_page):
    add_visits(store, 14)
    page = open_page("/review", is_phone=True)
    page.locator(".card").first.tap()
    page.locator(".card").last.tap()
    expect(page.locator(".card").first).not_to_be_in_viewport()
    expect(page.locator("#selection")).to_contain_text("2 selected")
    expect(page.locator("#selection")).to_be_in_viewport(ratio=1)
    page.tap("[data-key=x]")
    expect(page.locator("#remaining")).to_have_text("12 left")
    page.locator(".card").nth(1).tap()
    page.locator(".card .expand").nth(5).tap()
    page.locator("#candidates button").first.tap()
    expect(page.locator("#remaining")).to_have_text("11 left")
    assert get_reviewed_taxa(store).keys() == {"0", "13", "5"}


def test_large_view_has_scale_stay_candidates_and_frame(store, open_page, tmp_path):
    cv2.imwrite(tmp_path / "frame.jpg", make_crop(side_px=400))
    keyframe = KeyframeLocation(path=os.fsencode(tmp_path / "frame.jpg"), box=(10, 10, 90, 90), crop_width_mm=40)
    store.put(make_visit(taxon="unknown", rank="unknown", confidence=0.25), make_crop(), keyframe=keyframe)
    page = open_page("/")
    page.click(".catch img")
    expect(page.locator("#facts")).to_contain_text("2025-07-01 23:00:00 UTC+02:00Stay1 min 30 s")
    assert "25%" not in page.inner_text("#facts") + page.inner_text(".card")
    expect(page.locator("#scale")).to_have_text("10 mm")
    image_box = page.locator("#large-image").bounding_box()
    assert page.locator("#scale").bounding_box()["width"] == pytest.approx(image_box["height"] / 4, abs=1)
    press_keys(page, "f")
    expect(page.locator("#large-image")).to_have_js_property("naturalWidth", 400)
    second_candidate = page.locator("#candidates .label > span").nth(1).inner_text()
    press_keys(page, "2")
    expect_states(page, "named")
    assert get_reviewed_taxa(store) == {"v1": second_candidate}


def test_similar_crops_are_grouped_and_named_in_one_action(store, open_page):
    blank = np.full((96, 96, 3), 200, np.uint8)
    with store.batch():
        for index in range(7):
            store.put(make_visit(str(index), taxon="unknown", rank="unknown"), blank if index % 2 else make_crop())
    page = open_page("/review?sort=similar")
    expect(page.locator("#gallery h2")).to_contain_text(["4 similar", "3 similar"])
    press_keys(page, "g")
    rename(page, "Noctuidae")
    expect(page.locator("#remaining")).to_have_text("3 left")
    assert get_reviewed_taxa(store) == dict.fromkeys("0246", "Noctuidae")


def test_queue_filters(store, client):
    for visit in (
        make_visit("sure", confidence=1.0),
        make_visit("unsure", confidence=0.6),
        make_visit("unknown", taxon="unknown", rank="unknown", confidence=0.95),
        make_visit("fly", NIGHT + timedelta(1), taxon="Diptera", rank="order", trap="heath"),
    ):
        store.put(visit, make_crop())
    store.put(make_visit("no crop"))
    expected_ids = {
        "": {"sure", "unsure", "unknown", "fly"},
        "trap=heath": {"fly"},
        "night=2025-07-01&order=Lepidoptera": {"sure", "unsure"},
        "confidence=0-0.7": {"unsure", "unknown"},
        "confidence=0.9-1&trap=meadow": {"sure"},
    }
    for query, expected in expected_ids.items():
        queue = client.get(f"/review/queue?taxon=*&{query}").json
        assert {item["key"]["id"] for item in queue["items"]} == expected
        assert sum(taxon["count"] for taxon in queue["taxa"]) == len(expected)


def test_merges_and_several_insects_agree_in_pages_and_exports(store, open_page, mothlab, tmp_path):
    for index in reversed(range(4)):
        start = get_dusk() + timedelta(minutes=index)
        store.put(make_visit(str(index), start=start, end=get_dusk() + timedelta(hours=1)), make_crop())
    store.put(make_night())
    page = open_page("/review")
    press_keys(page, "ArrowRight", "Space", "ArrowLeft", "Space", "m", "ArrowRight", "ArrowRight", "i", "3", "Enter")
    expect_states(page, "open", "merged", "named", "open")
    assert get_reviewed_taxa(store) == {}
    for path in ("/", "/season"):
        page.goto(path)
        expect(page.locator(".tile").first).to_have_text("5 visits")
    mothlab("export", store.directory, "--format", "csv", "--out", tmp_path / "csv")
    with (tmp_path / "csv" / "counts.csv").open() as counts, (tmp_path / "csv" / "visits.csv").open() as visits:
        assert [(row["count"], row["max_simultaneous"]) for row in csv.DictReader(counts)] == [("5", "5")]
        assert {row["track_id"]: row["count"] for row in csv.DictReader(visits)} == {"0": "1", "2": "3", "3": "1"}
    mothlab("export", store.directory, "--format", "mcc", "--out", tmp_path / "mcc")
    assert (tmp_path / "mcc" / "statistics.csv").read_text().splitlines()[1] == "20250701,5,0,5"
    assert len((tmp_path / "mcc" / "tracks.csv").read_text().splitlines()) == 1 + 5


def test_reviews_of_a_version_1_database_are_shown_and_protected(tmp_path):
    directory = shutil.copytree(Path(__file__).parents[1] / "fixtures" / "process-v1", tmp_path / "results")
    client = create_app(directory).test_client()
    [item] = client.get("/review/queue?done=1&taxon=Noctua+comes").json["items"]
    change = item["key"] | {"replaces": "", "review": {"taxon": None}}
    response = client.post("/review", json={"reviewer": "Other", "changes": [change]}).json
    assert (response["conflicts"], response["items"][0]["review"]) == ([0], item["review"])


def test_viewing_a_trap_card_does_not_migrate_it(tmp_path):
    card = shutil.copytree(Path(__file__).parents[1] / "fixtures" / "station" / "mid-night-v1", tmp_path / "card")
    content = (card / "trap.db").read_bytes()
    assert create_app(card).test_client().get("/review/queue").json["items"]
    assert (card / "trap.db").read_bytes() == content


def test_flights_are_reviewed_with_their_segment_and_guess(store, open_page):
    rng = np.random.default_rng(0)
    x, y, polarity = rng.integers(0, (40, 40, 2), (3000, 3)).T
    segment = make_events(x=x, y=y, p=polarity, t=np.arange(3000) * 30)
    for flight_id in ("second", "first"):
        store.put(make_flight(flight_id, group="unknown", best_group="wasp", night=None, start=None, end=None), segment)
    page = open_page("/review?kind=flight")
    expect(page.locator(".card").first).to_contain_text("Guess: wasp")
    expect(page.locator("#large-image")).not_to_have_js_property("naturalWidth", 0)
    expect(page.locator("#candidates")).to_contain_text("wasp")
    press_keys(page, "1")
    rename(page, "Honey Bee")
    expect_states(page, "named", "named")
    reviewed = {flight.visit_id: flight.taxon for flight in list_reviewed_flights(store.directory)}
    assert reviewed == {"first": "wasp", "second": "honey bee"}
