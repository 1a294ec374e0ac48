"""A register-level model of the Witty Pi 4's firmware, revision 7."""

import math
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from mothtrap.errors import MothtrapError
from mothtrap.hardware.witty_pi import WittyPi, decode_bcd, encode_bcd
from mothtrap.simulation.hardware.world import World, has_fault

_DISABLED = 255
_LOW_VOLTAGE_FLAG = 8
_DEFAULTS = {
    WittyPi.ID: WittyPi.FIRMWARE_ID,
    WittyPi.REVISION: WittyPi.FIRMWARE_REVISION,
    WittyPi.OWN_ADDRESS: WittyPi.ADDRESS,
    WittyPi.CUTOFF_VOLTAGE: _DISABLED,
    WittyPi.RECOVERY_VOLTAGE: _DISABLED,
    WittyPi.INPUT_ADJUSTMENT: 20,
}
_RTC_FIELDS = dict(zip(WittyPi.RTC_TIME, ("second", "minute", "hour", "day", "month", "year"), strict=True))
_REASON_ALARM, _REASON_RECOVERY, _REASON_GUARANTEED_WAKE = 1, 5, 12
_ADC_STEP_V = 57 * 1.1 / 1023
_INPUT_DROP_V = 0.2  # which the default adjustment compensates
_SLEEP_STEP_S = 3600
_MAX_ALARM_DELAY_S = 26 * 3600


class SimulatedWittyPi:
    """The board in `world`, whose state holds its registers."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._pending_rtc_fields: dict[str, int] = {}

    def read_register(self, register: int) -> int:
        """Return a register's value. Reading `INPUT_VOLTS` samples the battery."""
        if register == WittyPi.INPUT_VOLTS:
            whole, hundredths = divmod(int(self._measure_adjusted_v() * 100), 100)
            self._world.state.registers |= {register: whole, WittyPi.INPUT_HUNDREDTHS: hundredths}
        if field := _RTC_FIELDS.get(register):
            return encode_bcd(self._pending_rtc_fields.get(field, getattr(self._rtc_time, field)) % 100)
        return self._world.state.registers.get(register, _DEFAULTS.get(register, 0))

    def write_register(self, register: int, value: int) -> None:
        """Store a register's value."""
        state = self._world.state
        if register not in _RTC_FIELDS:
            state.registers[register] = value
            return
        field = _RTC_FIELDS[register]
        self._pending_rtc_fields[field] = decode_bcd(value) + 2000 * (field == "year")
        with suppress(ValueError):  # a partly written date may be invalid, and then waits for the next field
            time = self._rtc_time.replace(microsecond=0, **self._pending_rtc_fields)  # type: ignore[arg-type]
            state.rtc_error_s, self._pending_rtc_fields = time.timestamp() - state.time_s, {}

    def sleep_until_woken(self) -> None:
        """Advance the world from a power-off request to the next boot, or to its end.

        Raises:
            MothtrapError: If the board would never cut the power, and so never start the Pi again.
        """
        world, state, halt_time_s = self._world, self._world.state, self._world.state.time_s
        state.power_off_count += 1
        state.missing_alarm_count += self._get_alarm_delay_s(WittyPi.WAKE_ALARM) > _MAX_ALARM_DELAY_S
        if has_fault(state, "power-off hangs") or not state.is_system_up:
            if (delay_s := self._get_alarm_delay_s(WittyPi.SHUTDOWN_ALARM)) > _MAX_ALARM_DELAY_S:
                raise MothtrapError("The simulated Pi has stopped with its power on, and nothing will restart it.")
            state.forced_power_off_count += 1
            world.advance_time(delay_s)
        world.halt()
        self._guaranteed_wake_start_s = state.time_s
        reason = None
        while not (reason or world.has_ended):
            alarm_delay_s = self._get_alarm_delay_s(WittyPi.WAKE_ALARM)
            world.advance_time(min(alarm_delay_s, _SLEEP_STEP_S))
            reason = self._get_wake_reason(is_alarm_due=alarm_delay_s <= _SLEEP_STEP_S)
        if reason:
            state.registers |= {WittyPi.ACTION_REASON: reason, _LOW_VOLTAGE_FLAG: 0}
            world.boot(state.time_s - halt_time_s)

    def _get_wake_reason(self, *, is_alarm_due: bool) -> int | None:
        """The alarm is gated on the adjusted voltage, but recovery and the guaranteed wake on the raw voltage."""
        state, adjusted_tenths = self._world.state, self._measure_adjusted_v() * 10
        cutoff, recovery = self.read_register(WittyPi.CUTOFF_VOLTAGE), self.read_register(WittyPi.RECOVERY_VOLTAGE)
        if cutoff != _DISABLED and adjusted_tenths <= cutoff:
            state.registers[_LOW_VOLTAGE_FLAG] = 1
        was_low = self.read_register(_LOW_VOLTAGE_FLAG)
        alarm_threshold = (cutoff if recovery == _DISABLED else recovery) if was_low else 0
        if is_alarm_due and adjusted_tenths > alarm_threshold:
            return _REASON_ALARM
        has_recovered = self._measure_raw_v() * 10 >= recovery
        if has_recovered and (was_low or cutoff == _DISABLED):
            return _REASON_RECOVERY
        if 0 < self.read_register(WittyPi.GUARANTEED_WAKE) * 3600 <= state.time_s - self._guaranteed_wake_start_s:
            self._guaranteed_wake_start_s = state.time_s
            return _REASON_GUARANTEED_WAKE if has_recovered or recovery == _DISABLED else None
        return None

    def _measure_raw_v(self) -> float:
        input_v = self._world.battery_v * self._world.state.adc_gain - _INPUT_DROP_V
        return round(input_v / _ADC_STEP_V) * _ADC_STEP_V

    def _measure_adjusted_v(self) -> float:
        return self._measure_raw_v() + int.from_bytes([self.read_register(WittyPi.INPUT_ADJUSTMENT)], signed=True) / 100

    def _get_alarm_delay_s(self, registers: tuple[int, ...]) -> float:
        """Return the time to the next match. An alarm has a day of the month, but no month."""
        second, minute, hour, day = (decode_bcd(self.read_register(register)) for register in registers)
        now = self._rtc_time
        today = now.replace(hour=hour, minute=minute, second=second)
        candidates = (today + timedelta(days=day_offset) for day_offset in range(63))
        return next(((time - now).total_seconds() for time in candidates if time.day == day and time > now), math.inf)

    @property
    def _rtc_time(self) -> datetime:
        return datetime.fromtimestamp(self._world.state.time_s + self._world.state.rtc_error_s, UTC)
