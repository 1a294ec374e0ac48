"""Powering off and waking, under faults of the wake board and the host."""

import pytest

from mothtrap.hardware.witty_pi import WittyPi
from mothtrap.simulation.hardware.bus import SimulatedBus
from mothtrap.simulation.hardware.host import SimulatedPi
from mothtrap.station.power.energy_model import get_capacity_wh
from tests.support.station_harness import StationHarness

NEXT_WAKE_MIN = 24 * 60 - 2


def test_unverified_alarm_prevents_power_off_even_on_critical_battery(tmp_path, monkeypatch):
    write, ignored_register = SimulatedBus.write_byte_data, WittyPi.WAKE_ALARM[2]
    monkeypatch.setattr(SimulatedBus, "write_byte_data", lambda *call: call[2] == ignored_register or write(*call))
    harness = StationHarness(tmp_path, start_min=70).run_until(100)
    assert "wake board: register 29 reads back 0x00 instead of 0x18" in harness.read_health().warnings
    harness.world.state.charge_wh = 0.1 * get_capacity_wh(harness.world.config)
    assert harness.run_until(120).power_actions == [None, None]
    assert harness.world.state.registers[WittyPi.CUTOFF_VOLTAGE] == 112


def test_missing_wake_board_warns_and_prevents_power_off(tmp_path):
    harness = StationHarness(tmp_path, start_min=70)
    harness.world.state.i2c_failure_rate = 1
    assert harness.run_until(100).power_actions == [None]
    assert any("the wake board does not respond" in warning for warning in harness.read_health().warnings)
    assert harness.read_health().next_wake is None


def test_alarm_that_failed_at_boot_is_set_within_two_minutes_of_recovery(tmp_path):
    harness = StationHarness(tmp_path, start_min=-19)
    state = harness.world.state
    state.i2c_failure_rate = 1
    harness.run_until(-3, {-5: lambda: setattr(state, "i2c_failure_rate", 0)})
    assert state.registers.items() >= {WittyPi.CUTOFF_VOLTAGE: 112, 28: 0x58, 29: 0x18, 30: 0x02}.items()
    assert not harness.read_health().warnings


def test_system_up_is_repeated_after_board_ignored_it_during_reboot(tmp_path):
    harness = StationHarness(tmp_path, start_min=-15)
    SimulatedPi(harness.world).request_power_action("reboot")
    assert harness.run_until(-12).world.state.is_system_up


def test_hung_power_off_is_ended_by_shutdown_alarm_which_next_boot_clears(tmp_path, monkeypatch):
    monkeypatch.setattr("mothtrap.simulation.hardware.witty_pi.has_fault", lambda _, fault: fault == "power-off hangs")
    harness = StationHarness(tmp_path, start_min=70).run_until(100)
    assert (harness.world.state.forced_power_off_count, harness.get_minutes()) == (1, NEXT_WAKE_MIN)
    assert harness.run_until(NEXT_WAKE_MIN + 1).world.state.registers[WittyPi.SHUTDOWN_ALARM[-1]] == 0


@pytest.mark.parametrize(("reason", "expected_action"), [(1, "poweroff"), (3, None)])
def test_manual_start_delays_power_off_by_15_minutes(tmp_path, reason, expected_action):
    harness = StationHarness(tmp_path, start_min=100)
    harness.world.state.registers[WittyPi.ACTION_REASON] = reason
    assert harness.run_until(113).power_actions == [expected_action]
    assert harness.run_until(125).power_actions[-1] == "poweroff"
