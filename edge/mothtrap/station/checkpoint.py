"""The station's saved state, from which it resumes after a restart. Stored field names are those of version 1."""

import logging
from datetime import date

from msgspec import DecodeError, Raw, Struct, field

from mothtrap.errors import MothtrapError
from mothtrap.sheet.checkpoint import CheckpointError, CheckpointVersionError, decode_checkpoint
from mothtrap.station.clock import ClockCheckpoint, ClockCorrection
from mothtrap.station.power.battery import BatteryLevel
from mothtrap.store import Store

FORMAT_VERSION = 1

_BUCKET_S = 900
_BUCKETS_PER_DAY = 24 * 3600 // _BUCKET_S

log = logging.getLogger(__name__)


class LampUsage(Struct):
    """Lamp on-time in a sliding window of 24 hours of monotonic time, which clock jumps do not affect."""

    elapsed_s: float = 0.0
    on_s_by_bucket: dict[int, float] = field(default_factory=dict, name="lit_s_by_slot")

    def advance_time(self, duration_s: float, is_on: bool) -> None:
        """Move the window forward by `duration_s`, during which the lamps were on or off."""
        self.elapsed_s += duration_s
        bucket = int(self.elapsed_s // _BUCKET_S)
        if is_on:
            self.on_s_by_bucket[bucket] = self.on_s_by_bucket.get(bucket, 0.0) + duration_s
        for expired in [index for index in self.on_s_by_bucket if index < bucket - _BUCKETS_PER_DAY]:
            del self.on_s_by_bucket[expired]

    @property
    def total_hours(self) -> float:
        """The on-time within the window."""
        return sum(self.on_s_by_bucket.values()) / 3600


class SheetState(Struct, frozen=True):
    """The sheet pipeline's encoded checkpoint, and the clock corrections that the next pipeline must apply to it."""

    checkpoint: Raw = field(name="memory")
    corrections: tuple[ClockCorrection, ...] = ()


class _VersionHeader(Struct, kw_only=True):
    format_version: int = FORMAT_VERSION


class StationCheckpoint(_VersionHeader, kw_only=True):
    """The main loop's state. Its version also covers the effort intervals, which have their own keys."""

    clock: ClockCheckpoint | None = None
    lamp_usage: LampUsage = field(name="lamp_hours")
    battery_level: BatteryLevel = field(default=BatteryLevel.GOOD, name="charge")
    open_night: date | None = None
    needs_cleaning: bool = False


def load_state[StateT](store: Store, key: str, state_type: type[StateT]) -> StateT | None:
    """Return the state stored under `key`, or None if it is missing or corrupt.

    SQLite does not detect every flipped bit, and corrupt state must not prevent start-up.
    """
    try:
        return store.get_state(key, state_type)
    except (DecodeError, UnicodeDecodeError) as error:
        log.warning("The stored state %r cannot be decoded (%s), and is reset.", key, error)
        return None


def load_sheet_state(store: Store) -> tuple[SheetState | None, str | None]:
    """Return the stored sheet state, or None and an error message if it is corrupt.

    Corrupt state is kept under the key `sheet/corrupt`. Raises `CheckpointVersionError` if its format is newer.
    """
    try:
        if state := store.get_state("sheet", SheetState):
            decode_checkpoint(state.checkpoint)
    except CheckpointVersionError:
        raise
    except (CheckpointError, DecodeError, UnicodeDecodeError) as error:
        store.set_state("sheet/corrupt", load_state(store, "sheet", Raw))
        return None, f"the tracker's saved state is corrupt, so resting moths may be counted twice: {error}"
    return state, None


def load_checkpoint(store: Store) -> StationCheckpoint:
    """Return the stored checkpoint, or a new one. Raise `MothtrapError` if its format is newer than this code."""
    header = load_state(store, "station", _VersionHeader)
    if header and header.format_version > FORMAT_VERSION:
        raise MothtrapError(
            f"{store.directory} was written by a newer mothtrap (format_version={header.format_version}). "
            "Install that version, or use another directory."
        )
    return load_state(store, "station", StationCheckpoint) or StationCheckpoint(lamp_usage=LampUsage())
