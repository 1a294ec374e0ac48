"""The remote channel's persistent state. It is a file, so that losing the database does not permit a replay."""

from datetime import date
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from mothtrap.errors import MothtrapError
from mothtrap.io.atomic_write import write_atomically
from mothtrap.station.remote.protocol import Request, RequestResult, ResultList

FORMAT_VERSION = 1
_MAX_FINISHED_COUNT = 20


class Override(Struct, frozen=True):
    """A setting that was changed remotely."""

    value: Any
    file_value_digest: str
    """Identifies the value in the configuration file at that time. Editing that key cancels the override."""


class SettingsTrial(Struct, frozen=True):
    """A settings change that is reverted unless the trap reaches its broker with it."""

    request: Request
    previous_overrides: dict[str, Override]
    start_count: int = 0


class RemoteState(Struct, frozen=True, kw_only=True):
    """The content of `remote/state.json`."""

    format_version: int = FORMAT_VERSION
    serial: int = 0
    """The highest accepted serial."""
    pending: tuple[Request, ...] = ()
    finished: tuple[RequestResult, ...] = ()
    reported: ResultList = ResultList()
    """The results that the broker has acknowledged."""
    overrides: dict[str, Override] = {}
    trial: SettingsTrial | None = None
    budget_night: date | None = None
    budget_used_bytes: int = 0
    sent_crops: dict[int, tuple[str, ...]] = {}
    """The visit ids that each pending request has been answered with, by serial."""
    reclassified_through: tuple[date, str] = (date.min, "")
    """The night and id of the last visit that the pending reclassification has covered."""


class _FormatVersion(Struct):
    format_version: int


class StateFile:
    """Holds the `RemoteState` of the data `directory`. `state` changes only after a successful write."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory / "remote"
        self._path = self.directory / "state.json"
        self.state = self._read_state()

    def update_state(self, **changes: Any) -> None:
        """Replace fields of the state atomically. Raise `OSError` if it cannot be written."""
        state = replace(self.state, **changes)
        with write_atomically(self._path) as temp_path:
            temp_path.write_bytes(msgspec.json.encode(state))
        self.state = state

    def finish_request(self, request: Request, detail: str, *, is_done: bool, **changes: Any) -> None:
        """Record the outcome of `request`, in one write with `changes`."""
        result = RequestResult(request.serial, request.action_name, "done" if is_done else "failed", detail[:300])
        self.update_state(
            pending=tuple(other for other in self.state.pending if other.serial != request.serial),
            finished=(*self.state.finished, result)[-_MAX_FINISHED_COUNT:],
            sent_crops={serial: ids for serial, ids in self.state.sent_crops.items() if serial != request.serial},
            **changes,
        )

    def build_results(self) -> ResultList:
        """Return the finished and pending requests, in order of serial."""
        pending = (RequestResult(request.serial, request.action_name, "pending") for request in self.state.pending)
        results = sorted((*self.state.finished, *pending), key=lambda result: result.serial)
        return ResultList(self.state.serial, tuple(results))

    def _read_state(self) -> RemoteState:
        try:
            content = self._path.read_bytes()
            if msgspec.json.decode(content, type=_FormatVersion).format_version > FORMAT_VERSION:
                raise MothtrapError(f"{self._path} was written by a newer mothtrap. Install that, or remove the file.")
            return msgspec.json.decode(content, type=RemoteState)
        except FileNotFoundError:
            return RemoteState()
        except (msgspec.DecodeError, UnicodeDecodeError):
            # Every accepted request was signed before the file was last written. Today's budget counts as spent.
            serial = self._path.stat().st_mtime_ns // 10**6
            result = RequestResult(serial, "state", "failed", f"{self._path} was corrupt: send the settings again")
            return RemoteState(serial=serial, finished=(result,), budget_used_bytes=2**53)
