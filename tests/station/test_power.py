"""Lamps, battery, wake board and clock, on the simulated pins and bus."""

import socket
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from mothtrap.hardware.host import RaspberryPi
from mothtrap.hardware.lamps import Lamps
from mothtrap.hardware.voltage_monitor import read_ina_voltage
from mothtrap.hardware.witty_pi import WittyPi
from mothtrap.simulation.hardware.host import SimulatedPi
from mothtrap.station.clock import ClockAdjustment, StationClock
from mothtrap.station.power.battery import CHEMISTRIES, Battery, BatteryLevel, get_battery_level
from mothtrap.station.power.controller import PowerController
from mothtrap.station.power.energy_model import get_capacity_wh
from mothtrap.station.power.load_shedding import ThermalLevel, get_thermal_level
from tests.support.station import NOON, make_config, make_world

HOUR = timedelta(hours=1)
FALLBACK_REGISTERS = {17: 1, 19: 112, 21: 250, 22: 120, 49: 25}


@pytest.fixture
def world(tmp_path):
    return make_world(tmp_path, hours=24 * 40)


def boot_host(world, before=None, *, network=False):
    host = SimulatedPi(world)
    host.has_network_time = lambda: network
    power = PowerController(world.config.power, host)
    return host, power, StationClock(host, power.read_rtc(), before and before.create_checkpoint())


def test_lamps_of_either_polarity_start_off_and_are_off_after_an_error(world):
    with pytest.raises(ZeroDivisionError), Lamps(world.config.lamps, SimulatedPi(world)) as lamps:
        assert world.state.pins == {23: False, 25: True}
        lamps.set_state(True)
        assert world.state.pins == {23: True, 25: False}
        _ = 1 / 0
    assert not world.is_lamp_on


def test_battery_levels_have_hysteresis():
    level, observed = BatteryLevel.GOOD, []
    for percent in (50, 44, 34, 19, 39, 41, 54, 56, 64, 66):
        observed.append(level := get_battery_level(percent, level))
    assert observed == [0, 1, 2, 3, 3, 2, 2, 1, 1, 0]


def test_thermal_levels_have_hysteresis():
    level, observed = ThermalLevel.NORMAL, []
    for degrees in (69, 70, 77, 83, 78, 76, 70, 64, None):
        observed.append(level := get_thermal_level(degrees, level))
    assert observed == [0, 1, 2, 3, 3, 2, 1, 0, 0]


def measure_levels(*readings, level=BatteryLevel.GOOD):
    """Return the level after each measurement. The first takes three readings, and None is an I2C error."""
    remaining = list(readings)

    def read_voltage():
        if (reading := remaining.pop(0)) is None:
            raise OSError("Input/output error")
        return reading

    battery, levels = Battery(read_voltage, CHEMISTRIES["lead-acid"], level), []
    while remaining:
        battery.measure()
        levels.append(battery.level)
    return levels


def test_battery_level_ignores_outlier_and_implausible_voltage():
    assert measure_levels(12.6, 12.6, 12.6, 9.0, 12.6, 0.2, 0.2) == [BatteryLevel.GOOD] * 5


def test_critical_level_survives_read_errors_but_not_a_dead_monitor():
    assert measure_levels(11.3, 11.3, 11.3, None, 11.3) == [BatteryLevel.CRITICAL] * 3
    assert measure_levels(*[None] * 10, level=BatteryLevel.CRITICAL) == [BatteryLevel.CRITICAL] * 9 + [
        BatteryLevel.GOOD
    ]


@pytest.mark.parametrize(("kind", "word"), [("ina219", [0x5D, 0x98]), ("ina226", [0x25, 0x70])])
def test_ina_monitors_read_the_example_of_their_data_sheets(kind, word):
    bus = SimpleNamespace(read_i2c_block_data=lambda address, register, length: word)
    assert read_ina_voltage(bus, 0x40, kind) == pytest.approx(11.98)


def test_the_battery_can_be_measured_without_a_wake_board(tmp_path):
    world = make_world(tmp_path, make_config(power={"wake_board": "none", "monitor": "ina219", "battery": "lifepo4"}))
    (power := PowerController(world.config.power, SimulatedPi(world))).battery.measure()
    assert (power.battery.voltage_v, power.battery.percent, power.can_power_off) == (pytest.approx(13.4), 100, False)


def test_wake_alarm_registers_and_wake_across_month_boundary(world):
    world.advance_time((datetime(2027, 8, 31, 20, tzinfo=UTC) - NOON).total_seconds())
    host, power, clock = boot_host(world)
    power.synchronise_rtc(clock)
    wake = datetime(2027, 9, 1, 18, 58, 30, tzinfo=UTC)
    assert power.set_wake_alarm(wake, clock.now())
    expected = FALLBACK_REGISTERS | {27: 0x30, 28: 0x58, 29: 0x18, 30: 0x01, 35: 0, 39: 0}
    assert world.state.registers.items() >= expected.items()
    host.request_power_action("poweroff")
    assert timedelta(0) < world.time - wake < timedelta(minutes=1)


def test_alarm_is_unverified_if_rtc_is_wrong(world):
    _, power, clock = boot_host(world)
    power.synchronise_rtc(clock)
    world.state.rtc_error_s += 3600
    assert not power.set_wake_alarm(clock.now() + 5 * HOUR, clock.now())


def test_rtc_set_by_vendor_tools_is_untrusted(world):
    world.state.rtc_error_s = 7200
    assert WittyPi(SimulatedPi(world).open_i2c_bus()).read_rtc() is None
    assert not boot_host(world)[2].trusted


def test_the_wake_board_carries_trusted_time_over_a_day_without_network(world):
    _, power, clock = boot_host(world, network=True)
    clock.apply_adjustment(clock.find_adjustment(None))
    power.synchronise_rtc(clock)
    before = clock.create_checkpoint()
    world.cut_power(86400, rtc_survives=True)
    host, power, _ = boot_host(world)
    clock = StationClock(host, power.read_rtc(), before)
    assert (clock.trusted, clock.now(), round(clock.downtime_s / 3600)) == (True, world.time, 24)
    world.state.system_clock_error_s += 1e6
    assert clock.find_adjustment(power.read_rtc()) is None


def test_trusted_rtc_is_not_overwritten_after_failed_read_at_boot(world):
    host, power, _ = boot_host(world)
    power.set_trusted_time(world.time)
    world.state.system_clock_error_s = -5000
    clock = StationClock(host, None, None)
    power.synchronise_rtc(clock)
    assert clock.find_adjustment(power.read_rtc()) == (timedelta(seconds=5000), True)


def test_untrusted_clock_follows_manual_system_time_and_stays_untrusted(world):
    _, _, clock = boot_host(world)
    world.state.system_clock_error_s += 3600
    assert clock.find_adjustment(None) == (HOUR, False)
    clock.apply_adjustment(ClockAdjustment(HOUR, False))
    assert clock.find_adjustment(None) is None


def test_raspberry_pi_uses_notify_socket_and_request_directory(tmp_path, monkeypatch):
    monkeypatch.delenv("MOTHTRAP_POWER_REQUESTS", raising=False)
    assert not RaspberryPi().can_switch_power
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MOTHTRAP_POWER_REQUESTS", str(tmp_path))
    monkeypatch.setenv("NOTIFY_SOCKET", "notify")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind("notify")
        RaspberryPi().notify_systemd("WATCHDOG=1")
        assert systemd.recv(100) == b"WATCHDOG=1"
    RaspberryPi().request_power_action("poweroff")
    assert (tmp_path / "poweroff").exists()


def set_charge_percent(world, percent):
    world.state.charge_wh = get_capacity_wh(world.config) * percent / 100


@pytest.mark.parametrize("seed", range(20))
def test_rtc_alarm_and_voltage_are_correct_with_five_percent_i2c_failures(tmp_path, seed):
    world = make_world(tmp_path, seed=seed)
    world.state.i2c_failure_rate, world.state.rtc_error_s = 0.05, -1e7
    host, power, clock = boot_host(world)
    power.set_trusted_time(world.time)
    power.battery.measure()
    assert power.battery.voltage_v == pytest.approx(12.7, abs=0.05)
    assert power.set_wake_alarm(NOON + 5 * HOUR, clock.now())
    assert world.state.registers.items() >= FALLBACK_REGISTERS.items()
    host.request_power_action("poweroff")
    assert timedelta(0) < world.time - (NOON + 5 * HOUR) < timedelta(minutes=1)
    assert world.state.i2c_failure_count > 0


def test_system_up_is_signalled_while_i2c_is_down(world):
    world.state.i2c_failure_rate = 1
    _, power, clock = boot_host(world)
    assert not power.set_wake_alarm(NOON + HOUR, clock.now())
    assert world.state.is_system_up


def test_voltage_offset_corrects_reading_and_thresholds(tmp_path):
    percents = []
    for offset_v in (0, 0.12):
        world = make_world(tmp_path, make_config(power={"voltage_offset_v": offset_v}))
        world.state.adc_gain = 0.99
        set_charge_percent(world, 50)
        _, power, clock = boot_host(world)
        power.battery.measure()
        percents.append(power.battery.percent)
    assert percents == [pytest.approx(39, abs=3), pytest.approx(50, abs=3)]
    power.set_wake_alarm(NOON + HOUR, clock.now())
    assert world.state.registers.items() >= {WittyPi.CUTOFF_VOLTAGE: 111, WittyPi.RECOVERY_VOLTAGE: 119}.items()


def test_board_restarts_at_recovery_voltage_despite_its_unadjusted_comparison(tmp_path):
    world = make_world(tmp_path, make_config(power={"panel_wp": 0}), hours=48)
    host, power, clock = boot_host(world)
    power.synchronise_rtc(clock)
    assert power.set_wake_alarm(NOON + 20 * HOUR, clock.now())
    world.state.registers[8] = 1  # the board has cut off on low voltage
    set_charge_percent(world, 62)  # 12.27 V, just above the recovery voltage
    host.request_power_action("poweroff")
    assert world.time < NOON + 2 * HOUR


def test_corrupt_board_id_is_a_warning_but_another_device_is_an_error(world):
    world.state.registers[WittyPi.ID] = 0
    _, power, clock = boot_host(world)
    power.synchronise_rtc(clock)
    assert power.set_wake_alarm(NOON + HOUR, clock.now())
    assert "reports id 0x00" in power.id_warning
    world.state.registers[WittyPi.OWN_ADDRESS] = 0
    assert "not a Witty Pi 4" in boot_host(world)[1].error_message


@pytest.mark.parametrize(("is_trusted", "expected_error_s"), [(True, 0), (False, -86400)])
def test_system_time_is_restored_only_from_trusted_rtc(world, is_trusted, expected_error_s):
    WittyPi(SimulatedPi(world).open_i2c_bus()).set_rtc(world.time, is_trusted)
    world.cut_power(86400, rtc_survives=True)
    boot_host(world)[1].restore_system_time()
    assert world.state.system_clock_error_s == pytest.approx(expected_error_s, abs=1)
