import json
from datetime import UTC, date, datetime, timedelta

import pytest
from astral import Observer, sun
from click.testing import CliRunner

from mothtrap.cli import main
from mothtrap.station.power.energy_model import plan_nights
from mothtrap.station.schedule import Schedule
from tests.support.station import make_config, make_config_text

SUN_SCHEDULE = {"start": "sunset", "end": "sunrise"}
TROMSO = {"latitude": 69.65, "longitude": 18.96, "timezone": "Europe/Oslo"}
REYKJAVIK = {"latitude": 64.15, "longitude": -21.94, "timezone": "Atlantic/Reykjavik"}
KIRITIMATI = {"latitude": 1.87, "longitude": -157.4, "timezone": "Pacific/Kiritimati"}
MCMURDO = {"latitude": -77.85, "longitude": 166.67, "timezone": "Antarctica/McMurdo"}


def plan_night(night, **tables):
    return plan_nights(make_config(**tables), date.fromisoformat(night), 1)[0]


def test_the_papers_night_costs_440_wh_and_under_250_with_a_wake_board():
    assert plan_night("2027-08-01", power={"wake_board": "none"}).energy_wh == 440
    assert 240 < plan_night("2027-08-01").energy_wh <= 250


def test_sun_times_match_astral():
    night, observer = (
        plan_night("2027-08-01", schedule=SUN_SCHEDULE | {"start": "sunset+30min"}),
        Observer(56.17, 10.2),
    )
    assert abs(night.lamp_on - timedelta(minutes=30) - sun.sunset(observer, date(2027, 8, 1))) < timedelta(minutes=1)
    assert abs(night.lamp_off - sun.sunrise(observer, date(2027, 8, 2))) < timedelta(minutes=1)


@pytest.mark.parametrize(("night", "hours", "offset"), [("2027-03-27", 7, "+02:00"), ("2027-10-30", 9, "+01:00")])
def test_fixed_hours_follow_a_clock_change(night, hours, offset):
    plan = plan_night(night)
    assert (plan.lamp_hours, plan.lamp_off.isoformat()[11:]) == (hours, f"05:00:00{offset}")


@pytest.mark.parametrize("night", ["2027-06-21", "2027-12-21"])
def test_polar_day_and_night_use_the_stated_hours(night):
    plan = plan_night(night, trap=TROMSO, schedule=SUN_SCHEDULE)
    assert (plan.polar, f"{plan.lamp_on:%H:%M}", plan.lamp_hours) == (True, "21:00", 8)


def test_a_sunset_after_midnight_belongs_to_the_night_before():
    plan = plan_night("2027-06-21", trap=REYKJAVIK, schedule=SUN_SCHEDULE)
    assert (f"{plan.lamp_on:%d %H}", f"{plan.lamp_off:%d %H}") == ("22 00", "22 02")


@pytest.mark.parametrize("site", [TROMSO, REYKJAVIK, KIRITIMATI, MCMURDO])
def test_lamp_windows_are_ordered_and_disjoint_over_a_year(site):
    schedule = Schedule(make_config(trap=site, schedule=SUN_SCHEDULE))
    nights = [date(2027, 1, 1) + timedelta(days=index) for index in range(365)]
    windows = [schedule.get_lamp_window(night) for night in nights]
    edges = [edge for window in windows for edge in window]
    assert edges == sorted(edges)
    assert [schedule.get_night(start + (end - start) / 2) for start, end in windows] == nights


def test_end_before_sunset_gives_empty_window():
    assert plan_night("2027-06-21", schedule={"start": "sunset", "end": "22:00"}).lamp_on is None
    assert plan_night("2027-06-21", schedule={"start": "09:00", "end": "17:00"}).lamp_hours == 8


def test_lamp_times_are_equal_for_positions_with_same_published_rounding():
    positions = [{"latitude": 56.1651, "longitude": 10.1951}, {"latitude": 56.1749, "longitude": 10.2049}]
    first, second = (plan_night("2027-08-01", schedule=SUN_SCHEDULE, trap=position) for position in positions)
    assert (first.lamp_on, first.lamp_off) == (second.lamp_on, second.lamp_off)


def test_max_hours_shortens_a_winter_night():
    assert plan_night("2027-12-21", schedule=SUN_SCHEDULE | {"max_hours": 6}).lamp_hours == 6


def test_event_cameras_add_their_own_hours_to_the_budget():
    events = {"driver": "simulated", "schedule": "day", "camera_w": 2}
    sheet_only, both = plan_night("2027-08-01"), plan_night("2027-08-01", events=events)
    no_lamps = {"uv": None, "ring_light": None}
    events_only = plan_night("2027-08-01", events=events, camera={"kind": "none"}, lamps=no_lamps)
    daylight_hours = (events_only.events_off - events_only.events_on) / timedelta(hours=1)
    assert (events_only.lamp_on, round(daylight_hours)) == (None, 16)
    assert events_only.energy_wh == pytest.approx(daylight_hours * (12.5 + 2), abs=3)
    assert sheet_only.energy_wh + events_only.energy_wh > both.energy_wh > sheet_only.energy_wh + 200


def test_get_tonight_returns_current_or_next_night():
    schedule = Schedule(make_config())
    assert schedule.get_tonight(datetime(2027, 8, 2, 1, tzinfo=UTC)) == date(2027, 8, 1)
    assert schedule.get_tonight(datetime(2027, 8, 2, 7, tzinfo=UTC)) == date(2027, 8, 2)


def test_plan_prints_json_and_warns_of_a_flat_battery(tmp_path):
    (tmp_path / "trap.toml").write_text(make_config_text())
    plan = ["plan", "--config", str(tmp_path / "trap.toml"), "--from", "2027-12-01", "--nights", "9"]
    nights = json.loads(CliRunner().invoke(main, [*plan, "--json"]).output)
    assert len(nights) == 9
    assert [nights[0][key] for key in ("night", "lamp_on", "lamp_off")] == [
        "2027-12-01",
        "2027-12-01T21:00:00+01:00",
        "2027-12-02T05:00:00+01:00",
    ]
    assert "The battery runs down on 2027-12-05" in CliRunner().invoke(main, plan).output
