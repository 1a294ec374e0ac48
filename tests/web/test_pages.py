import csv
import re
import time
from datetime import UTC, date, datetime, timedelta

import msgspec
import pytest
from playwright.sync_api import expect

from mothlab.fleet.database import open_for_writing
from mothtrap.records.night import TaxonCount
from mothtrap.records.status import Availability, Deployment, Health
from mothtrap.records.visit import get_night_date
from tests.support.records import NIGHT, ZONE, get_dusk, make_crop, make_flight, make_night, make_visit

PAGES = ("/", "/fleet", "/season", "/flights", "/review", "/review?done=1")
MARKUP = '"><img src=x onerror=alert(1)>'


def get_night(day):
    return NIGHT + timedelta(day - 1)


def get_text(client, url):
    return " ".join(re.sub(r"<[^>]*>", " ", client.get(url).text).split())


def download_table(client, url):
    return list(csv.reader(client.get(url).text.splitlines()))[1:]


def set_heartbeat(store, age_s, is_connected=True):
    store.set_state("collector_heartbeat", {"time_s": time.time() - age_s, "is_connected": is_connected})


def test_season_draws_a_zero_only_for_a_complete_night(store, client):
    for record in (
        make_night(),
        make_visit(),
        make_night(get_night(2)),
        make_night(get_night(4), counts=(TaxonCount("Noctua pronuba", "species", 1),)),
        make_visit("retracted", get_night(4), state="retracted"),
        make_night(get_night(5), degraded_min=470.0),
        make_night(get_night(6), state="cut_off"),
        make_visit("other trap", get_night(6), trap="heath"),
    ):
        store.put(record)
    titles = re.findall(r"<title>2025-07-(.*?)</title>", client.get("/season?trap=meadow").text)
    assert titles[:6] == [
        "01: 1 visits",
        "02: 0 visits",
        "03: not run",
        "04: incomplete",
        "05: degraded",
        "06: incomplete",
    ]
    assert [row[3] for row in download_table(client, "/season?trap=meadow&download=nights")] == ["1", "0", *[""] * 4]
    assert download_table(client, "/season?first=2025-07-02&download=taxa") == [["Noctua pronuba", "1"]]
    assert "It is not a zero" in get_text(client, "/?night=2025-07-04")
    assert "no insect came" in get_text(client, "/?night=2025-07-02")


def test_season_spans_new_year(store, client):
    for offset in range(12):
        store.put(make_night(date(2025, 12, 24) + timedelta(offset)))
    assert len(download_table(client, "/season?download=nights")) == 12
    for url in ("/season", "/season?year=2025", "/season?year=2026"):
        assert "not run" not in get_text(client, url)


def test_tonight_counts_a_running_trap_without_visits(store, client):
    store.put_status(Deployment(trap="meadow", timezone=ZONE.key))
    store.put(make_night(get_night_date(datetime.now(ZONE)), state="running"))
    assert re.search("Tonight .* 0 visits 0 taxa 1 trap running", get_text(client, "/"))


@pytest.mark.parametrize(
    ("heartbeat", "expected"),
    [
        ((10, True), "meadow online"),
        ((600, True), "collector is stopped .* meadow unknown last reported online"),
        ((10, False), "not connected to the broker .* meadow unknown"),
        (None, "meadow unknown last reported online"),
    ],
)
def test_trap_state_is_unknown_without_a_live_collector(store, client, heartbeat, expected):
    store.put_status(Availability(trap="meadow", state="online"))
    if heartbeat:
        set_heartbeat(store, *heartbeat)
    assert re.search(expected, get_text(client, "/fleet"))


def test_trap_page_has_health_history_versions_and_nights(store, client):
    store.put_status(Deployment(trap="meadow", timezone=ZONE.key, software="1.2.3", model="moths-7"))
    for record in (make_visit(), make_night(), make_night(get_night(3))):
        store.put(record)
    with open_for_writing(store.directory / "trap.db") as connection:
        for days, percent in ((-40, 99), (0, 80), (1, 60)):
            health = Health(trap="meadow", time=get_dusk() + timedelta(days), battery_percent=percent, temperature_c=9)
            row = (health.time.timestamp(), msgspec.json.encode(health).decode())
            connection.execute("INSERT INTO health_history VALUES ('meadow', ?, ?)", row)
    text = get_text(client, "/trap?trap=meadow")
    for expected in (
        "Battery, %",
        "Temperature, °C",
        "1.2.3",
        "moths-7",
        "Noctua pronuba 23:00 CEST",
        "2025-07-02 not run",
    ):
        assert expected in text
    assert [row[:2] for row in download_table(client, "/trap?trap=meadow&download=health")] == [
        ["2025-07-01T21:00:00+02:00", "80.0"],
        ["2025-07-02T21:00:00+02:00", "60.0"],
    ]
    assert client.get("/trap?trap=other").status_code == 404


def test_flights_are_sorted_named_and_findable_without_a_night(store, client):
    store.put(
        make_flight("undated", night=None, start=None, end=None, file="c.raw", group="unknown", best_group="wasp")
    )
    assert 'href="/flights">See the flights' in client.get("/").text
    store.put(make_flight("late", start=get_dusk(), file="a.raw"))
    store.put(make_flight("early", file="b.raw"))
    store.put(make_flight("retracted", file="d.raw", state="retracted"))
    text = get_text(client, "/flights")
    assert re.findall(r"\w\.raw", text) == ["a.raw", "b.raw", "c.raw"]
    assert "21:00:00 UTC+02:00" in text
    assert "unknown guess: wasp" in text


def test_empty_database_and_invalid_arguments_give_pages(store, client):
    assert {client.get(url).status_code for url in (*PAGES, "/review/queue")} == {200}
    store.put(make_visit(), make_crop())
    urls = (
        *("/?night=soon", "/?night=0001-01-01", "/?trap=other", "/season?year=0&trap=%27", "/season?first=9999-01-01"),
        *(
            "/review/queue?offset=-1&confidence=x",
            f"/flights?page={10**30}",
            "/taxa?text=(%5C",
            "/trap?trap=meadow&days=x",
        ),
    )
    assert {url: client.get(url).status_code for url in urls} == dict.fromkeys(urls, 200)


def test_tonight_refreshes_and_looks_stale_when_the_server_hangs(store, open_page):
    store.put(make_visit())
    page = open_page("/", mock_clock=True)
    store.put(make_visit("new", state="open"))
    page.clock.run_for(5000)
    expect(page.locator("#taxa li")).to_have_text("Noctua pronuba 2")
    hung_requests = []
    page.route("**/", lambda route: hung_requests.append(route))
    page.clock.run_for(15_000)
    expect(page.locator("#error-banner")).to_contain_text("not live")
    expect(page.locator("body")).to_have_class("stale")


def test_back_shows_the_trap_that_the_numbers_belong_to(store, open_page):
    store.put(make_visit(trap="heath"))
    store.put(make_visit())
    page = open_page("/season?trap=heath")
    page.select_option("select", "meadow")
    expect(page.locator("h1")).to_contain_text("meadow")
    page.go_back()
    expect(page.locator("h1")).to_contain_text("heath")
    expect(page.locator("select")).to_have_value("heath")


def test_every_page_fits_a_phone_and_escapes_names(store, open_page):
    now = datetime.now(UTC)
    store.put(make_visit(taxon=MARKUP), make_crop())
    store.put(make_flight(group=MARKUP))
    store.put(make_night())
    store.put_status(Deployment(trap="meadow", location_name=MARKUP, timezone="../nowhere"))
    store.put_status(Health(trap="meadow", time=now, battery_percent=80, needs_cleaning=True, warnings=(MARKUP,)))
    store.put_status(Availability(trap="heath", state="asleep", next_wake=now - timedelta(hours=2)))
    set_heartbeat(store, -3600)
    page = open_page("/fleet", is_phone=True)
    expect(page.locator("tbody tr")).to_contain_text(["heath late was due 2 h ago", "clean me"])
    for url in (*PAGES[:-1], "/trap?trap=meadow"):
        page.goto(url)
        expect(page.locator("main")).to_contain_text(MARKUP)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, url
        assert page.locator("img[src=x]").count() == 0
