"""The station's use of the wake board and the battery monitor. Their faults become warnings, not exceptions."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import cached_property, partial

from gpiozero import OutputDevice

from mothtrap.config.station import PowerSettings
from mothtrap.errors import MothtrapError
from mothtrap.hardware.host import Host
from mothtrap.hardware.i2c import I2cBus, RetryingBus
from mothtrap.hardware.voltage_monitor import read_ina_voltage
from mothtrap.hardware.witty_pi import RtcReading, WittyPi
from mothtrap.station.clock import CLOCK_TOLERANCE, StationClock
from mothtrap.station.power.battery import CHEMISTRIES, Battery, BatteryLevel

_PULSE_S = 0.1
_POWER_OFF_TIMEOUT = timedelta(minutes=5)


class PowerController:
    """Owns the I2C devices."""

    def __init__(self, settings: PowerSettings, host: Host, battery_level: BatteryLevel = BatteryLevel.GOOD) -> None:
        self._settings, self._host = settings, host
        self._chemistry = CHEMISTRIES[settings.battery]
        has_monitor = settings.has_wake_board if settings.monitor == "wake-board" else settings.monitor != "none"
        self.battery = Battery(self._read_voltage if has_monitor else None, self._chemistry, battery_level)
        self.error_message: str | None = None
        """The wake board's last fault since `set_wake_alarm` succeeded."""
        self.id_warning: str | None = None
        """Set if the wake board works, but reports an unexpected id."""

    @property
    def can_power_off(self) -> bool:
        """Whether the host can power off, and a wake board is configured to start it again."""
        return self._settings.has_wake_board and self._host.can_switch_power

    def read_rtc(self) -> RtcReading | None:
        """Return the RTC's time, or None if it is absent, invalid or unreadable."""
        with self._catch_errors():
            return self._board.read_rtc() if self._settings.has_wake_board else None
        return None

    def was_started_manually(self) -> bool:
        """Return whether the wake board reports that a person caused this boot."""
        with self._catch_errors():
            return self._settings.has_wake_board and self._board.was_started_manually()
        return False

    def has_guaranteed_wake(self) -> bool:
        """Return whether the wake board's firmware recovers from a missed alarm."""
        return self._board.has_guaranteed_wake()

    def synchronise_rtc(self, clock: StationClock) -> None:
        """Set the RTC unless it is the better source. An untrusted time lets a later correction span boots."""
        if not self._settings.has_wake_board:
            return
        with self._catch_errors():
            rtc = self._board.read_rtc()
            if rtc and clock.trusts_rtc(rtc) and not self._host.has_network_time():
                return
            if rtc is None or rtc.trusted != clock.trusted or abs(rtc.time - clock.now()) > CLOCK_TOLERANCE / 2:
                self._board.set_rtc(clock.now(), clock.trusted)

    def set_trusted_time(self, now: datetime) -> None:
        """Set the RTC to a time that the operator has confirmed."""
        self._board.set_rtc(now, trusted=True)

    def restore_system_time(self) -> None:
        """Step an unsynchronised system clock forward to a trusted RTC, so that TLS certificates validate."""
        rtc = self.read_rtc()
        if rtc and rtc.trusted and not self._host.has_network_time() and rtc.time > self._host.get_system_time():
            self._host.set_system_time(rtc.time)

    def set_wake_alarm(self, wake_time: datetime, now: datetime) -> bool:
        """Set the alarm, the cut-off and the fallbacks, and signal SYS_UP. Return whether all of that succeeded."""
        if not self._settings.has_wake_board:
            return False
        offset_v = self._settings.voltage_offset_v if self._settings.monitor == "wake-board" else 0.0
        self.error_message = None
        # A failure of one step must not skip the others.
        with self._catch_errors():
            self._board.set_shutdown_alarm(None)
        with self._catch_errors():
            self._board.set_fallbacks(self._chemistry.cutoff_v - offset_v, self._chemistry.recovery_v - offset_v)
        with self._catch_errors():
            self._board.set_wake_alarm(wake_time, now)
        with self._catch_errors():
            self._signal_system_up()
        return self.error_message is None

    def set_power_off_timeout(self, now: datetime) -> None:
        """Make the board cut the power if the coming power-off hangs, which no watchdog of the Pi covers."""
        with self._catch_errors():
            self._board.set_shutdown_alarm(now + _POWER_OFF_TIMEOUT)

    def _signal_system_up(self) -> None:
        """Pulse SYS_UP. Until then, the board neither monitors the battery nor cuts the power after a halt."""
        pin_factory = self._host.get_pin_factory()
        try:
            with OutputDevice(WittyPi.SYSTEM_UP_PIN, pin_factory=pin_factory) as pin:
                for level in (True, False, True, False):
                    pin.value = level
                    self._host.wait([], _PULSE_S)
        except Exception as error:  # lgpio's and gpiozero's errors share no base class
            raise MothtrapError(f"GPIO {WittyPi.SYSTEM_UP_PIN} (SYS_UP) cannot be used: {error}") from error

    def _read_voltage(self) -> float:
        settings = self._settings
        if settings.monitor == "wake-board":
            return self._board.read_voltage() + settings.voltage_offset_v
        return read_ina_voltage(self._bus, settings.monitor_address, settings.monitor) + settings.voltage_offset_v

    @cached_property
    def _bus(self) -> I2cBus:
        return RetryingBus(self._host.open_i2c_bus(), partial(self._host.wait, []))

    @cached_property
    def _board(self) -> WittyPi:
        board = WittyPi(self._bus)
        if board.firmware_id != WittyPi.FIRMWARE_ID:
            self.id_warning = (
                f"the wake board reports id {board.firmware_id:#04x} instead of {WittyPi.FIRMWARE_ID:#04x}: "
                "its EEPROM may be corrupt"
            )
        return board

    @contextmanager
    def _catch_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.error_message = f"the wake board does not respond: {error}"
        except MothtrapError as error:
            self.error_message = f"wake board: {error}"
