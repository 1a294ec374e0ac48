import math
import re
from datetime import UTC, date, datetime, time, timedelta
from itertools import permutations
from urllib.parse import unquote

import numpy as np
import pytest
from msgspec.structs import replace

from mothlab.datasets.simulated_season import WEATHER_EFFECTS, SimulatedSeason
from mothlab.fleet.database import open_for_reading, open_for_writing
from mothlab.fleet.selection import RecordFilter, Selection
from mothlab.report.diversity import compute_accumulation
from mothlab.report.document import write_report
from mothlab.report.models import Effect
from mothlab.report.samples import SampleOptions, compute_activity, load_samples
from mothlab.report.weather import read_weather
from mothtrap.errors import InputError
from mothtrap.records.night import Night
from mothtrap.store.schema import save_record, transaction
from tests.support.records import NIGHT, get_dusk, make_night, make_visit

HEADER = "time,temperature,humidity,wind\n"
OPEN_METEO_TITLE = "latitude,utc_offset_seconds,timezone,timezone_abbreviation\n"


def write_season(directory, season, transform_night=lambda night: night):
    """The weather by day is the reverse of the night's, so that only the trapping hours give the true effects."""
    with open_for_writing(directory / "trap.db") as connection, transaction(connection):
        for record in season.generate_records():
            save_record(connection, transform_night(record) if isinstance(record, Night) else record)
    lines = []
    for index, by_night in enumerate(season.weather):
        noon = datetime.combine(season.first_night + timedelta(index), time(12))
        for hours in range(24):
            values = by_night if 9 <= hours < 17 else season.weather[-1 - index]
            lines.append(f"{noon + timedelta(hours=hours)},{','.join(f'{value:.2f}' for value in values)}\n")
    (directory / "weather.csv").write_text(HEADER + "".join(lines))
    return directory / "weather.csv"


@pytest.mark.parametrize("traps", [("a",), ("a", "b", "c")])
def test_the_known_effects_of_a_simulated_season_are_recovered(tmp_path, traps):
    weather = write_season(tmp_path, SimulatedSeason(traps, date(2025, 5, 1), 140, 40, taxon_count=2, seed=3))
    all_taxa, *_ = write_report(tmp_path, tmp_path / "report.html", "T", SampleOptions(), read_weather(weather))
    for fit in (all_taxa.linear, all_taxa.negative_binomial):
        assert fit.trap_night_count == 140 * len(traps)
        for name, effect in fit.effects.items():
            three_standard_errors = 0.75 * (effect.high - effect.low)
            assert effect.estimate == pytest.approx(WEATHER_EFFECTS[name], abs=three_standard_errors)
            assert effect.p < 0.01
    assert all_taxa.negative_binomial.quality == pytest.approx(0.1, abs=0.04)


def test_effort_is_an_offset(tmp_path):
    """Claiming that warm nights ran longer takes just that much from the effect of temperature."""
    season = SimulatedSeason(("a",), date(2025, 5, 1), 40, 40, taxon_count=1)

    def scale_effort(night):
        factor = math.exp(0.1 * season.weather[(night.night - season.first_night).days][0])
        return replace(night, lamp_min=night.lamp_min * factor, camera_min=night.camera_min * factor)

    effects = []
    for name, transform in (("true", lambda night: night), ("scale_effort", scale_effort)):
        weather = read_weather(write_season(tmp_path / name, season, transform))
        models = write_report(tmp_path / name, tmp_path / "report.html", "T", SampleOptions(), weather)
        effects.append(models[0].negative_binomial.effects["temperature"].estimate)
    assert effects[0] - effects[1] == pytest.approx(0.1, abs=1e-3)


def test_duty_cycled_nights_are_excluded_and_archives_need_trapping_hours(tmp_path, mothlab):
    def remove_effort(night):
        return replace(night, lamp_min=None, camera_min=None, duty_cycled=night.night.day <= 4)

    weather = write_season(tmp_path, SimulatedSeason(("a",), date(2025, 5, 1), 20, 20, taxon_count=1), remove_effort)
    command = ("report", tmp_path, "--weather", weather, "--out", tmp_path / "report.html")
    output = mothlab(*command)
    assert "Linear model, all insects, 16 trap-nights" in output
    assert "Negative binomial: not fitted. The effort is unknown" in output
    assert re.search(r"temperature [+-]\d+\.\d% per °C", output)
    assert "The lamp was duty-cycled 4 a 2025-05-01 to 2025-05-04" in read_report_text(tmp_path)
    output = mothlab(*command, "--trapping-hours", "21:00-05:00", "--include-duty-cycled")
    assert "Negative binomial, all insects, 20 trap-nights" in output


def test_report_is_self_contained_and_escapes_names(store, mothlab, tmp_path):
    assert "no night to report on" in mothlab("report", store.directory, "--out", tmp_path / "report.html", fails=True)
    store.put(make_visit(taxon="<script>"))
    store.put(make_night())
    (tmp_path / "weather.csv").write_text(HEADER + "2025-07-01,12,80,2\n")
    command = ("report", store.directory, "--out", tmp_path / "report.html", "--weather", tmp_path / "weather.csv")
    assert "needs 10 nights" in mothlab(*command, "--title", "<script>")
    text = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;" in text
    assert not re.search(r"<script|<link|src=|href=.(?!data:)|url\(", text)
    (tmp_path / "weather.csv").write_text(HEADER + "2024-07-01,12,80,2\n")
    assert "covers none of the nights" in mothlab(*command, fails=True)


def test_activity_is_a_rate_over_the_nights_that_were_running(store):
    short = NIGHT + timedelta(1)
    for record in (make_visit(), make_night(), make_night(short, end=get_dusk(short) + timedelta(hours=1))):
        store.put(record)
    store.put(make_visit("early", short, start=get_dusk(short)))
    with open_for_reading(store.directory) as connection:
        rates = compute_activity(
            connection,
            load_samples(Selection(connection, RecordFilter(), allow_simulated=False), SampleOptions()).samples,
        )
    assert {12 + bin_index / 2: rate for bin_index, rate in rates.items() if rate} == {21: 1.0, 23: 2.0}


def read_report_text(directory):
    return " ".join(re.sub(r"<[^>]*>", " ", (directory / "report.html").read_text()).split())


def read_download(directory, name):
    match = re.search(rf'href="data:[^,]*,([^"]*)" download="{name}.csv"', (directory / "report.html").read_text())
    return unquote(match[1]).splitlines()[1:]


def test_report_uses_only_complete_nights_of_the_selected_trap_and_year(store, mothlab, tmp_path):
    for record in (
        make_night(),
        make_visit("first", length_mm=24.5),
        make_visit("second", taxon="Noctua comes", length_mm=18.2),
        make_visit("genus", taxon="Noctua", rank="genus", length_mm=5.0, at_edge=True),
        make_night(NIGHT + timedelta(1), state="cut_off"),
        make_night(NIGHT + timedelta(2), state="running"),
        make_night(NIGHT + timedelta(3), degraded_min=470.0),
        make_night(NIGHT + timedelta(4)),
        make_night(NIGHT + timedelta(5), simulated=True),
        make_night(NIGHT - timedelta(365)),
        make_night(trap="heath"),
    ):
        store.put(record)
    mothlab("report", store.directory, "--out", tmp_path / "report.html", "--trap", "meadow", "--year", 2025)
    text = read_report_text(tmp_path)
    assert "3 visits 2 species 2 trap-nights 1 trap" in text
    assert "meadow 2025-07-01 2025-07-05" in text
    assert "cut off 2 meadow 2025-07-02 to 2025-07-03 The view was degraded 1 meadow 2025-07-04" in text
    assert read_download(tmp_path, "abundance") == ["2025-07-01,3.0,1", "2025-07-05,0.0,1"]
    assert read_download(tmp_path, "richness") == ["2025-07-01,2.0,1", "2025-07-05,0.0,1"]
    assert read_download(tmp_path, "accumulation") == ["1,1.0", "2,2.0"]
    assert read_download(tmp_path, "lengths") == ["18,1", "24,1"]


def test_accumulation_is_the_mean_over_all_orders():
    samples = [set("ab"), set("a"), set(), set("acd"), set("bd")]
    curves = [[len(set().union(*order[: count + 1])) for count in range(5)] for order in permutations(samples)]
    assert compute_accumulation(samples) == pytest.approx(np.mean(curves, axis=0))


def test_effects_convert_to_percentages():
    assert Effect(0.0, math.log(0.5), math.log(3), 0.5).percentages == pytest.approx((0, -50, 200))


def read_night_mean(tmp_path, text, **options):
    (tmp_path / "weather.csv").write_text(text, encoding="utf-8")
    start = get_dusk(date(2025, 7, 2)) + timedelta(hours=1)
    return read_weather(tmp_path / "weather.csv", **options).get_mean(
        "t", start.date(), start, start + timedelta(hours=3)
    )


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (HEADER + "2025-07-02 21:00,30,9,9\n2025-07-02 22:00,12,80,2\n2025-07-03 00:00,13,80,3\n", {}),
        (HEADER + "2025-07-02T20:00Z,12.5,80,2.5\n2025-07-02T23:30Z,30,9,9\n", {}),
        (HEADER + "2025-07-02 20:00,12.5,80,2.5\n2025-07-02 23:30,30,9,9\n", {"timezone": UTC}),
        (HEADER + "2025-07-02 22:00,12,80,2\n2025-07-03,13,80,3\n2025-07-02 23:00,,80,9\n", {}),
        (HEADER + "7/2/2025 11:00 PM,12.5,80,2.5\n7/13/2025 1:00 AM,30,9,9\n", {}),
        (HEADER + "02/07/25 23:00,12.5,80,2.5\n", {"day_first": True}),
        (HEADER + "2 Jul 2025 23:00 CEST,12.5,80,2.5\n", {}),
        ("Station 4\n\nDate;Time;Temp. (°C);RH (%);Wind speed (m/s)\n02.07.2025;23.00;12,5;80;2,5\n", {}),
        ("Time (UTC),temperature_2m (°F),relative_humidity_2m,wind_speed_10m (km/h)\n2025-07-02T20:00,54.5,80,9\n", {}),
        (
            OPEN_METEO_TITLE
            + "56.1,0,GMT,GMT\n\n"
            + HEADER
            + "2025-07-02T20:00,12.5,80,2.5\n"
            + "2025-07-02T23:30,3,9,9",
            {},
        ),
        (OPEN_METEO_TITLE + "56.1,3600,Europe/Berlin,CET\n\n" + HEADER + "2025-07-02T21:00,12.5,80,2.5\n", {}),
        ("Times in America/New_York\n" + HEADER + "2025-07-02 17:00,12.5,80,2.5\n", {}),
        ("Exported 2025-08-01 10:00 UTC\n" + HEADER + "2025-07-02 23:30,12.5,80,2.5\n2025-07-02 21:00,3,9,9\n", {}),
        ('"Date Time, GMT-04:00",temp,rh,wind\n2025-07-02 17:00,12.5,80,2.5\n', {}),
        (HEADER + "2025-07-02 23:00 UTC+02:00,12.5,80,2.5\n2025-07-02 19:00 UTC+02:00,30,9,9\n", {}),
        (HEADER + "2025-07-02 17:00 GMT-4,12.5,80,2.5\n", {}),
        ("night,temperature_c,humidity_pct,wind_m_s,wind_direction\n2025/07/02,12.5,80,2.5,270\n", {}),
        ("trap,date,temp,rh,wind\nother,2025-07-02,30,9,9\nT,2025-07-02,12.5,80,2.5\n", {}),
    ],
)
def test_weather_formats(tmp_path, text, options):
    assert read_night_mean(tmp_path, text, **options) == pytest.approx([12.5, 80, 2.5])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (HEADER + "02/07/2025 23:00,12,80,2\n", "--day-first or --month-first"),
        (HEADER + "13/07/2025 23:00,12,80,2\n07/13/2025 23:00,12,80,2\n", "line 3"),
        (HEADER + "45840.95,12,80,2\n", "is not like"),
        (HEADER + "July 2 23:00,12,80,2\n", "is not like"),
        (HEADER + "2025-07-02 23:00,-999,80,2\n", "not between"),
        (HEADER + "2025-07-02 23:00,12,0.8,2\n", "per cent"),
        (HEADER + "2025-07-02 00:00,12,80,2\n", "every time is midnight"),
        (HEADER + "2025-07-02,12,80,2\n2025-07-02,13,80,2\n", "twice"),
        (HEADER, "no rows"),
        ("Logger in GMT+1, station in GMT+2\n" + HEADER + "2025-07-02 23:00,12,80,2\n", "--weather-timezone"),
        (HEADER + "2025-07-02 23:00,12,80,\n", "no row has all"),
        ("time,temperature,humidity\n", "no column called wind"),
        ("temperature,humidity,wind\n12,80,2\n", "time or date"),
    ],
)
def test_invalid_weather_is_rejected_with_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read_night_mean(tmp_path, text)


def test_night_with_weather_gap_has_no_mean(tmp_path):
    (tmp_path / "weather.csv").write_text(HEADER + "2025-07-01 21:00,12,80,2\n2025-07-01 22:00,12,80,2\n")
    assert (
        read_weather(tmp_path / "weather.csv").get_mean("t", NIGHT, get_dusk(), get_dusk() + timedelta(hours=8)) is None
    )
