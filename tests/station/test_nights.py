"""The main loop under the faults that occur in the field."""

import json
import shutil
from datetime import date

import msgspec
import pytest
from click.testing import CliRunner

from mothtrap.cli import main
from mothtrap.errors import MothtrapError
from mothtrap.records.night import get_effort_min, get_reported_status
from mothtrap.simulation.hardware.world import read_world_state
from mothtrap.station.effort import EffortInterval
from mothtrap.station.power.energy_model import get_capacity_wh
from mothtrap.station.status_file import lock_data_directory, read_status
from mothtrap.store import Store
from tests.support.mosquitto import Broker, Subscriber, wait_until
from tests.support.station_harness import StationHarness, get_time_at

NIGHT = date(2027, 8, 1)
DAY_MIN = 24 * 60
NO_BOARD = {"wake_board": "none"}
NO_SHEET = {"kind": "none"}
WITH_EVENTS = {"driver": "simulated"}


def get_visit_spans(harness):
    return [
        (harness.get_minutes(visit.start), harness.get_minutes(visit.end)) for visit in harness.query_store("visits")
    ]


def get_night_statuses(harness):
    return [get_reported_status(night) for night in harness.query_store("get_nights")]


def make_charge_setter(harness, percent):
    return lambda: setattr(harness.world.state, "charge_wh", get_capacity_wh(harness.world.config) * percent / 100)


def test_night_is_published_live_then_trap_powers_off_until_next_window(tmp_path):
    with Broker(tmp_path / "broker") as broker, Subscriber(broker.settings) as subscriber:
        harness = StationHarness(tmp_path / "trap", broker={"url": broker.url}, trap={"bait": "sugar"})
        harness.run_until(20, {10: {"moths": 2}})
        assert {visit["state"] for visit in subscriber.wait_for_payloads("visit", 2)} == {"open"}
        assert get_night_statuses(harness) == ["running"]
        harness.run_until(70, {30: {"moths": 1}})
        wait_until(lambda: subscriber.get_payloads("available")[-1]["next_wake"])

    assert (
        subscriber.get_payloads("available")[-1].items()
        >= {"state": "asleep", "next_wake": "2027-08-02T20:58:00+02:00"}.items()
    )
    assert (harness.power_actions[-1], harness.get_minutes()) == ("poweroff", DAY_MIN - 2)
    assert sorted(get_visit_spans(harness)) == [(10, pytest.approx(30, abs=1)), (10, pytest.approx(60, abs=1))]
    assert {visit.state for visit in harness.query_store("visits")} == {"closed"}
    assert get_night_statuses(harness) == ["complete"]
    assert all(subscriber.get_payloads(kind)[-1]["simulated"] for kind in ("visit", "night", "deployment"))
    night = subscriber.get_payloads("night")[-1]
    assert sum(taxon["count"] for taxon in night["counts"]) == 2
    assert (night["lamp_min"], night["camera_min"], night["degraded_min"]) == pytest.approx((60, 59, 0), abs=1.1)
    assert (night["lamp_type"], night["bait"], night["latitude"], night["duty_cycled"]) == (
        "UV LED",
        "sugar",
        56.17,
        False,
    )
    assert (
        night["model"] == subscriber.get_payloads("deployment")[-1]["model"] == harness.query_store("visits")[0].model
    )
    assert sum(taxon["count"] for taxon in subscriber.get_payloads("counts")[-1]["counts"]) == 2
    assert subscriber.get_payloads("health")[-1]["battery_v"] > 12.5


def test_stationary_moth_keeps_visit_id_across_power_cut(tmp_path):
    harness = StationHarness(tmp_path)
    harness.run_until_power_cut(20, 10, {5: {"moths": 2}})
    before = {visit.id for visit in harness.query_store("visits")}
    harness.set_scene(moths=1)
    harness.run_until(66)
    assert {visit.id for visit in harness.query_store("visits")} == before
    assert sorted(get_visit_spans(harness)) == [(5, pytest.approx(19, abs=1)), (5, pytest.approx(60, abs=1))]
    assert harness.query_store("get_nights")[0].lamp_min == pytest.approx(49, abs=1.5)


def test_interrupted_night_is_closed_on_daytime_boot(tmp_path):
    harness = StationHarness(tmp_path)
    harness.run_until_power_cut(20, 600, {5: {"moths": 1}})
    harness.run_until(625)
    assert [(visit.state, harness.get_minutes(visit.end)) for visit in harness.query_store("visits")] == [
        ("closed", pytest.approx(19, abs=1))
    ]
    assert harness.query_store("get_nights")[0].camera_min == pytest.approx(19, abs=1.5)
    assert get_night_statuses(harness) == ["incomplete"]


def test_hung_camera_is_restarted_and_downtime_is_not_effort(tmp_path):
    harness = StationHarness(tmp_path).run_until(61, {2: {"moths": 1}, 20: {"fault": "hang"}, 23: {"fault": None}})
    (night,) = harness.query_store("get_nights")
    assert get_visit_spans(harness) == [(2, pytest.approx(60, abs=1))]
    assert (night.lamp_min, night.camera_min) == (60, pytest.approx(56, abs=1.2))
    assert set(harness.watchdog_minutes) >= set(range(18, 26))


def test_persistent_camera_timeouts_stop_watchdog_notifications(tmp_path):
    harness = StationHarness(tmp_path).run_until(14, {1: {"fault": "hang"}})
    assert harness.watchdog_minutes[-1] in (10, 11)


def test_sheet_camera_failure_warns_while_event_camera_continues(tmp_path):
    harness = StationHarness(tmp_path, events=WITH_EVENTS, camera={"interval_s": 10})
    harness.set_scene(fault="unplugged")
    harness.run_until(4)
    (night,) = harness.query_store("get_nights")
    assert "no data from the sheet camera: The camera is unplugged." in harness.read_health().warnings
    assert (night.camera_min, night.event_camera_min) == (0, pytest.approx(4, abs=0.3))
    assert night.flights == len(harness.query_store("get_flights")) > 0


def test_event_only_trap_runs_by_day_and_publishes_flights(tmp_path):
    with Broker(tmp_path / "broker") as broker, Subscriber(broker.settings) as subscriber:
        tables = {"camera": NO_SHEET, "lamps": {"uv": None, "ring_light": None}, "broker": {"url": broker.url}}
        harness = StationHarness(
            tmp_path / "trap", start_min=15, events=WITH_EVENTS | {"schedule": "day"}, **tables
        ).run_until(45)
        flight = subscriber.wait_for_payloads("flight")[0]
    assert (flight["night"], flight["start"][:13], flight["clock_trusted"]) == ("2027-08-01", "2027-08-01T21", True)
    assert (harness.power_actions, f"{harness.world.time:%d %H}") == (["poweroff"], "02 03")  # before sunrise
    assert (flight["simulated"], get_night_statuses(harness)) == (True, ["running"])  # it resumes at sunrise
    assert (harness.query_store("get_nights")[0].lamp_min, harness.query_store("get_nights")[0].camera_min) == (
        None,
        None,
    )


def test_blurred_frames_are_degraded_effort_and_set_needs_cleaning(tmp_path):
    harness = StationHarness(tmp_path).run_until(66, {1: {"moths": 2}, 20: {"blur_px": 25}})
    assert harness.query_store("get_nights")[0].degraded_min == pytest.approx(40, abs=1.5)
    assert harness.read_health().needs_cleaning


@pytest.mark.parametrize("gain", [0, 2])
def test_black_or_overexposed_frames_are_degraded_time(tmp_path, gain):
    harness = StationHarness(tmp_path, schedule={"end": "21:10"})
    harness.set_scene(gain=gain)
    (night,) = harness.run_until(11).query_store("get_nights")
    assert night.degraded_min == night.camera_min > 8
    assert (get_effort_min(night), get_reported_status(night)) == (0, "degraded")


def test_camera_is_metered_again_after_lighting_changes(tmp_path):
    harness = StationHarness(tmp_path, schedule={"end": "21:20"}).run_until(21, {5: {"gain": 0.1, "can_meter": True}})
    assert harness.query_store("get_nights")[0].degraded_min == pytest.approx(4, abs=1.5)


def test_discharge_reduces_frame_rate_then_duty_cycles_then_powers_off(tmp_path):
    harness = StationHarness(tmp_path, schedule={"end": "01:00"}, power={"panel_wp": 0})
    make_charge_setter(harness, 41)()
    harness.run_until(30)
    assert harness.query_store("get_nights")[0].frames == pytest.approx(15, abs=1)
    make_charge_setter(harness, 30)()
    harness.run_until(200, {95: make_charge_setter(harness, 15)})
    assert harness.lamp_change_minutes == [0, 45, 60, 75, 90, pytest.approx(103, abs=3)]
    assert harness.query_store("get_nights")[0].duty_cycled
    assert (harness.power_actions[-1], harness.get_minutes()) == ("poweroff", DAY_MIN - 2)
    make_charge_setter(harness, 30)()
    harness.run_until(DAY_MIN + 30)
    assert len(harness.lamp_change_minutes) == 6


def test_high_temperature_limits_classification_without_losing_visits(tmp_path):
    harness = StationHarness(tmp_path)
    harness.temperature_c, counted = 72, []
    count = {half / 2: lambda: counted.append(len(harness.query_store("visits"))) for half in range(5, 14)}
    harness.run_until(7, count | {2: {"moths": 3}})
    assert counted[-1] == 3
    assert {1, 2} <= set(counted)
    assert "hot: classifying one keyframe per frame" in harness.read_health().warnings


def test_critical_temperature_switches_lamps_off_and_warns(tmp_path):
    harness = StationHarness(tmp_path)
    harness.run_until(20, {10: lambda: setattr(harness, "temperature_c", 85)})
    assert harness.lamp_change_minutes == [0, pytest.approx(11, abs=1)]
    assert "too hot: lamps and cameras are off" in harness.read_health().warnings


def test_no_power_off_without_wake_board_even_on_critical_battery(tmp_path):
    harness = StationHarness(tmp_path, power=NO_BOARD | {"monitor": "ina219"})
    make_charge_setter(harness, 5)()
    harness.run_until(200)
    assert (harness.power_actions, harness.lamp_change_minutes, harness.get_minutes()) == ([None], [], 200)
    assert harness.query_store("get_nights")[0].lamp_min == 0


def test_untrusted_clock_records_are_flagged_then_corrected(tmp_path):
    harness = StationHarness(tmp_path, power=NO_BOARD)
    harness.run_until_power_cut(10, 20, {2: {"moths": 1}})
    harness.has_network = False
    harness.run_until(42, {35: {"moths": 2}})
    late = harness.query_store("visits")[1]
    assert (late.clock_trusted, harness.get_minutes(late.start)) == (False, pytest.approx(15, abs=1))
    harness.has_network = True
    harness.run_until(61)
    assert [start for start, _ in get_visit_spans(harness)] == [2, 35]
    assert all(record.clock_trusted for record in harness.query_store("visits") + harness.query_store("get_nights"))
    assert harness.query_store("visits")[1].id == late.id


def test_clock_correction_spans_boots_and_moves_records_between_nights(tmp_path):
    harness = StationHarness(tmp_path, start_min=3 * DAY_MIN)
    harness.has_network, harness.world.state.system_clock_error_s = False, -3 * 86400
    harness.run_until(3 * DAY_MIN + 70, {3 * DAY_MIN + 10: {"moths": 1}})
    assert [(visit.night, visit.clock_trusted) for visit in harness.query_store("visits")] == [(NIGHT, False)]
    harness.has_network = True
    harness.run_until(4 * DAY_MIN - 1)
    (visit,) = harness.query_store("visits")
    assert (visit.night, harness.get_minutes(visit.start), visit.clock_trusted) == (
        date(2027, 8, 4),
        3 * DAY_MIN + 10,
        True,
    )
    effort = {night.night: (round(night.lamp_min), len(night.counts)) for night in harness.query_store("get_nights")}
    assert effort == {NIGHT: (0, 0), date(2027, 8, 4): (60, 1)}


def test_night_run_outside_its_schedule_is_incomplete_after_clock_correction(tmp_path):
    harness = StationHarness(tmp_path, start_min=117, schedule={"end": "21:20"}, power=NO_BOARD)
    harness.has_network, harness.world.state.system_clock_error_s = False, -7200
    assert get_night_statuses(harness.run_until(142)) == ["complete"]
    harness.has_network = True
    assert get_night_statuses(harness.run_until(144)) == ["incomplete"]


def test_times_before_an_unmeasured_gap_stay_flagged(tmp_path):
    harness = StationHarness(tmp_path, power=NO_BOARD)
    harness.has_network = False
    harness.run_until_power_cut(20, 10, {2: {"moths": 1}, 10: {"moths": 0}})
    harness.has_network = True
    harness.run_until(61, {40: {"moths": 1}})
    assert [(harness.get_minutes(visit.start), visit.clock_trusted) for visit in harness.query_store("visits")] == [
        (2, False),
        (40, True),
    ]
    assert not harness.query_store("get_nights")[0].clock_trusted


def test_untrusted_clock_lamp_limit_persists_across_restart_and_clock_jump(tmp_path):
    harness = StationHarness(tmp_path, power=NO_BOARD, lamps={"doubtful_clock_hours": 0.5})
    harness.has_network = False
    harness.run_until_power_cut(20, 1)
    harness.run_until(100, {45: lambda: setattr(harness.world.state, "system_clock_error_s", -86400 - 1800)})
    assert sum(harness.world.state.lamp_s_by_night.values()) / 60 == pytest.approx(31, abs=1.5)


def test_a_full_disk_drops_crops_never_records(tmp_path):
    harness = StationHarness(tmp_path)
    harness.free_bytes = 1000
    harness.run_until(15, {2: {"moths": 2}})
    assert len(harness.query_store("visits")) == 2
    assert not list((tmp_path / "crops").rglob("*.jpg"))
    assert any("crops were dropped" in warning for warning in harness.read_health().warnings)


@pytest.mark.parametrize("free_min", [14, 15])  # one of them falls between two regular saves
def test_buffered_writes_are_flushed_within_a_minute_of_free_space(tmp_path, free_min):
    harness = StationHarness(tmp_path, camera={"interval_s": 120})
    harness.fail_writes = lambda: get_time_at(5) <= harness.world.time < get_time_at(free_min)
    saved = []
    harness.run_until(
        17,
        {
            free_min + 0.9: lambda: saved.extend(
                harness.query_store("get_state", f"effort/{NIGHT}", list[EffortInterval])
            )
        },
    )
    assert sum(interval.lamp_s for interval in saved) / 60 == pytest.approx(free_min, abs=2)


def test_damaged_database_is_quarantined_and_station_continues(tmp_path):
    (tmp_path / "trap.db").write_bytes(b"what a worn card leaves" * 500)
    harness = StationHarness(tmp_path).run_until(10, {2: {"moths": 1}})
    assert (tmp_path / "damaged-1.db").read_bytes().startswith(b"what a worn card")
    assert len(harness.query_store("visits")) == 1
    assert "a damaged database was quarantined: damaged-1.db" in harness.read_health().warnings


def test_newer_checkpoint_version_is_rejected(tmp_path):
    with Store(tmp_path) as store:
        store.set_state("station", {"format_version": 99})
    with pytest.raises(MothtrapError, match="newer mothtrap"):
        StationHarness(tmp_path).run_until(1)


def test_corrupt_state_does_not_prevent_startup(tmp_path):
    with Store(tmp_path) as store:
        for key in ("station", "sheet", f"effort/{NIGHT}"):
            store.set_state(key, msgspec.Raw(b'{"clock\xff'))
    assert StationHarness(tmp_path).run_until(3).query_store("get_nights")[0].lamp_min == 3


def test_status_reports_activity_and_second_station_is_rejected(tmp_path):
    def run_status(*options):
        return CliRunner().invoke(main, ["status", "--folder", str(tmp_path), *options])

    observed = []
    with lock_data_directory(tmp_path):
        StationHarness(tmp_path).run_until(
            10, {1: {"moths": 1}, 9: lambda: observed.extend([run_status(), run_status("--json")])}
        )
        with pytest.raises(MothtrapError, match="A trap is running"), lock_data_directory(tmp_path):
            pass
    assert observed[0].output.startswith("meadow is trapping until 2027-08-01 22:00.")
    assert "1 visits" in observed[0].output
    assert json.loads(observed[1].output).items() >= {"running": True, "lamps_on": True}.items()
    assert (run_status().exit_code, read_status(tmp_path).activity) == (3, "stopped")


def test_version_1_checkpoint_resumes_its_night(tmp_path, request):
    with Store(tmp_path) as store:
        for key, value in json.loads(
            (request.config.rootpath / "tests/fixtures/station/state.json").read_text()
        ).items():
            store.set_state(key, value)
    (night,) = StationHarness(tmp_path, start_min=600).run_until(602).query_store("get_nights")
    assert (night.night, night.lamp_min, night.camera_min) == (NIGHT, 19, 18.5)


def test_version_1_directory_resumes_mid_night_without_lost_or_duplicate_visits(tmp_path, request):
    """Version 0.1.0 lost power at minute 20, with one closed visit and two stationary moths, and boots at 30."""
    harness = StationHarness(tmp_path)
    shutil.copytree(request.config.rootpath / "tests/fixtures/station/mid-night-v1", tmp_path, dirs_exist_ok=True)
    harness.world.state = read_world_state(tmp_path)
    assert read_status(tmp_path).activity == "trapping"
    harness.set_scene(moths=2)
    harness.run_until(66)
    visits = {visit.id: (visit.state, harness.get_minutes(visit.end)) for visit in harness.query_store("visits")}
    assert visits == {
        "b782eea8c420d701": ("closed", pytest.approx(60, abs=1)),
        "c8a76fe138c3ec47": ("closed", pytest.approx(60, abs=1)),
        "c98c15ad84f1c94a": ("closed", 12),
    }
    assert len(list((tmp_path / "crops").rglob("*.jpg"))) == 3
    assert harness.query_store("get_nights")[0].lamp_min == pytest.approx(49, abs=1)


def test_corrupt_tracker_checkpoint_is_kept_and_reported(tmp_path):
    with Store(tmp_path) as store:
        store.set_state("sheet", {"memory": {"tracks": 5}})
    harness = StationHarness(tmp_path).run_until(3)
    assert any("may be counted twice" in warning for warning in harness.read_health().warnings)
    assert harness.query_store("get_state", "sheet/corrupt", dict) == {"memory": {"tracks": 5}}
