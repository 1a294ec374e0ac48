"""Driver for the Witty Pi 4: RTC, alarms and input voltage."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from mothtrap.errors import MothtrapError
from mothtrap.hardware.i2c import MAX_ATTEMPTS, I2cBus

_MAX_RTC_ERROR = timedelta(seconds=90)


class RtcReading(NamedTuple):
    """A time read from the RTC."""

    time: datetime
    trusted: bool
    """Whether the RTC was set from a trusted clock, as opposed to an estimate."""


class WittyPi:
    """Register access for firmware revision 7. The RTC is kept in UTC.

    Every write is read back. Methods raise `OSError` if a transfer fails, and `MothtrapError` if a value is wrong.
    """

    ADDRESS = 0x08
    FIRMWARE_ID, FIRMWARE_REVISION = 0x26, 7
    SYSTEM_UP_PIN = 17

    ID, INPUT_VOLTS, INPUT_HUNDREDTHS, ACTION_REASON, REVISION, OWN_ADDRESS = 0, 1, 2, 11, 12, 16
    DEFAULT_ON, CUTOFF_VOLTAGE, POWER_CUT_DELAY, RECOVERY_VOLTAGE = 17, 19, 21, 22
    INPUT_ADJUSTMENT, GUARANTEED_WAKE = 24, 49
    WAKE_ALARM, SHUTDOWN_ALARM = (27, 28, 29, 30), (32, 33, 34, 35)  # second, minute, hour, day
    ALARM_FLAGS = (39, 40)
    RTC_CONTROL, RTC_FLAGS, RTC_RAM_BYTE = 54, 55, 57
    RTC_TIME = (58, 59, 60, 61, 63, 64)

    # The RAM byte is lost together with the time. It distinguishes our UTC from the vendor tools' local time.
    _TRUSTED_MARKER, _UNTRUSTED_MARKER = 0xA5, 0x5A
    _OSCILLATOR_STOPPED, _RTC_ALARM_FLAG = 0x80, 0x40
    _MANUAL_START_REASONS = (3, 10, 11)  # button, power connected, reboot

    def __init__(self, bus: I2cBus) -> None:
        self._bus = bus
        self.firmware_id = self._read(self.ID)
        """`FIRMWARE_ID`, unless the EEPROM that holds it was corrupted, as can happen at low voltage."""
        if self.firmware_id != self.FIRMWARE_ID and self._read(self.OWN_ADDRESS) != self.ADDRESS:
            raise MothtrapError(f"the device at I2C address 0x08 is not a Witty Pi 4 (id {self.firmware_id:#04x})")

    def read_voltage(self) -> float:
        """Return the input voltage in volts. Its resolution is 61 mV, and its reference is not calibrated."""
        whole_volts = self._read(self.INPUT_VOLTS)  # reading this register takes the sample
        return whole_volts + self._read(self.INPUT_HUNDREDTHS) / 100

    def was_started_manually(self) -> bool:
        """Return whether this boot was caused by the button, by connecting power or by a reboot."""
        return self._read(self.ACTION_REASON) in self._MANUAL_START_REASONS

    def has_guaranteed_wake(self) -> bool:
        """Return whether the firmware implements `GUARANTEED_WAKE`. Older revisions only store the register."""
        return self._read(self.REVISION) >= self.FIRMWARE_REVISION

    def set_fallbacks(self, cutoff_v: float, recovery_v: float) -> None:
        """Enable the low-voltage cut-off, and restarts without an alarm. Voltages are on the `read_voltage` scale."""
        # The firmware adds this adjustment to its readings, except when it compares them with the recovery voltage.
        adjustment_v = int.from_bytes([self._read(self.INPUT_ADJUSTMENT)], signed=True) / 100
        settings = {
            self.RTC_CONTROL: 0,  # running, 24-hour mode
            self.DEFAULT_ON: 1,
            # With a recovery voltage but no cut-off, the firmware restarts the Pi as soon as it has halted.
            self.CUTOFF_VOLTAGE: round(cutoff_v * 10),
            self.RECOVERY_VOLTAGE: round((recovery_v - adjustment_v) * 10),
            self.POWER_CUT_DELAY: 250,  # 25 s to shut down after the button or the cut-off
            self.GUARANTEED_WAKE: 25,  # hours
        }
        self._write_verified(settings.items())

    def read_rtc(self) -> RtcReading | None:
        """Return the RTC's time, or None unless `set_rtc` set it and it has run ever since."""
        marker, *fields = self._read_consistent((self.RTC_RAM_BYTE, *self.RTC_TIME))
        if marker not in (self._TRUSTED_MARKER, self._UNTRUSTED_MARKER) or fields[0] & self._OSCILLATOR_STOPPED:
            return None
        second, minute, hour, day, month, year = map(decode_bcd, fields)
        try:
            time = datetime(2000 + year, month, day, hour, minute, second, tzinfo=UTC)
        except ValueError:
            return None
        return RtcReading(time, marker == self._TRUSTED_MARKER)

    def set_rtc(self, now: datetime, trusted: bool) -> None:
        """Set the RTC to `now`, and record whether that time is trusted."""
        now = now.astimezone(UTC)
        fields = map(encode_bcd, (now.year % 100, now.month, now.day, now.hour, now.minute, now.second))
        self._write_verified(
            [
                (self.RTC_RAM_BYTE, 0),  # a partly written time must read as invalid
                (self.RTC_TIME[0], 0),  # prevents a minute rollover during the write
                *zip(reversed(self.RTC_TIME), fields, strict=True),
                (self.RTC_RAM_BYTE, self._TRUSTED_MARKER if trusted else self._UNTRUSTED_MARKER),
            ]
        )

    def set_wake_alarm(self, wake_time: datetime, now: datetime) -> None:
        """Set the alarm that starts the Pi, and verify that the RTC agrees with `now`."""
        self._bus.write_byte_data(self.ADDRESS, self.RTC_FLAGS, self._read(self.RTC_FLAGS) & ~self._RTC_ALARM_FLAG)
        self._write_alarm(self.WAKE_ALARM, wake_time)
        self._write_verified((register, 0) for register in self.ALARM_FLAGS)
        if (rtc := self.read_rtc()) is None or abs(rtc.time - now) >= _MAX_RTC_ERROR:
            raise MothtrapError(f"its RTC is not within {_MAX_RTC_ERROR.seconds} s of the station's clock")

    def set_shutdown_alarm(self, shutdown_time: datetime | None) -> None:
        """Set or clear the alarm that cuts the power even if the Pi has not halted."""
        day_register = self.SHUTDOWN_ALARM[-1]
        self._write_verified([(day_register, 0)])  # day 0 never matches, so a partly written alarm cannot fire
        if shutdown_time:
            self._write_alarm(self.SHUTDOWN_ALARM, shutdown_time)

    def _write_alarm(self, registers: tuple[int, ...], time: datetime) -> None:
        time = time.astimezone(UTC)
        fields = map(encode_bcd, (time.second, time.minute, time.hour, time.day))
        self._write_verified(zip(registers, fields, strict=True))

    def _read_consistent(self, registers: tuple[int, ...]) -> list[int]:
        """Read until two passes agree, because the RTC may tick between two registers."""
        previous = None
        for _ in range(10):
            if (values := [self._read(register) for register in registers]) == previous:
                return values
            previous = values
        raise MothtrapError(f"registers {registers} differ on every read")

    def _write_verified(self, writes: Iterable[tuple[int, int]]) -> None:
        """Write each (register, value) in order, repeating it until it reads back."""
        for register, value in writes:
            for _ in range(MAX_ATTEMPTS):
                self._bus.write_byte_data(self.ADDRESS, register, value)
                if (actual := self._read(register)) == value:
                    break
            else:
                raise MothtrapError(f"register {register} reads back {actual:#04x} instead of {value:#04x}")

    def _read(self, register: int) -> int:
        return self._bus.read_byte_data(self.ADDRESS, register)


def encode_bcd(number: int) -> int:
    """Return 0 to 99 as binary-coded decimal."""
    return number // 10 * 16 + number % 10


def decode_bcd(byte: int) -> int:
    """Return the value of a binary-coded decimal byte."""
    return byte // 16 * 10 + byte % 16
