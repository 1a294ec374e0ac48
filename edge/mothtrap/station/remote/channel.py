"""The trap's end of the remote channel: verify requests, queue them on disk, execute them and report results."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import date
from functools import partial
from types import UnionType

import msgspec

from mothtrap.config import Config
from mothtrap.errors import InputError
from mothtrap.hardware.host import Host
from mothtrap.io.atomic_write import write_atomically
from mothtrap.records.visit import get_night_date
from mothtrap.station.clock import StationClock
from mothtrap.station.remote import protocol, settings
from mothtrap.station.remote.download import Download
from mothtrap.station.remote.evidence import EvidenceSender
from mothtrap.station.remote.model_updates import ModelRegistry, validate_in_subprocess
from mothtrap.station.remote.protocol import Request, RequestHeader, ResultList, SignedRequest
from mothtrap.station.remote.reclassification import reclassify_batch
from mothtrap.station.remote.state import RemoteState, StateFile
from mothtrap.station.workers.process import UnkillableWorkerError
from mothtrap.store import Store
from mothtrap.uplink import Uplink

_TRIAL_TIMEOUT_S = 600
_FIRST_CURSOR = RemoteState().reclassified_through

log = logging.getLogger(__name__)


class RemoteChannel:
    """Serves the requests that one of `updates.public_keys` has signed. Without a key it subscribes to nothing.

    `file_config` is the configuration without remote overrides.
    """

    def __init__(
        self, file_config: Config, store: Store, models: ModelRegistry, uplink: Uplink, host: Host, clock: StationClock
    ) -> None:
        self._file_config, self._site = file_config, file_config.get_site()
        self._store, self._models, self._uplink, self._host, self._clock = store, models, uplink, host, clock
        self._file = StateFile(store.directory)
        budget_bytes = file_config.updates.evidence_kb_per_day * 1000
        self._evidence = EvidenceSender(self._site.trap, budget_bytes, self._file, store, uplink)
        self._trial_deadline_s = host.get_monotonic_s() + _TRIAL_TIMEOUT_S
        self._download: Download | None = None
        self._files: dict[str, bytes] | None = None
        self._unprocessed_payload: bytes | None = None
        self._published_results = self._file.state.reported
        self._has_idle_work = False
        self._rejection: str | None = None
        self._storage_error: str | None = None
        self.needs_restart = False
        """Whether the station must start again, to use changed or reverted settings."""
        if file_config.updates.public_keys:
            uplink.subscribe(protocol.build_request_topic(self._site.trap), self._on_request_list)

    @property
    def is_busy(self) -> bool:
        """Whether there is work for which the trap should stay awake and call `poll` often."""
        is_transferring = bool(self._download and self._files is None) or self._evidence.is_sending
        has_work = self._file.state.trial or self._has_idle_work or (is_transferring and self._uplink.is_connected)
        return bool(has_work) and not self._storage_error

    @property
    def is_view_requested(self) -> bool:
        """Whether the station should pass its next frame to `submit_view`."""
        is_pending = self._find_pending(protocol.SendView) and not self._evidence.is_sending
        return bool(is_pending) and self._evidence.view_jpeg is None and self._evidence.has_budget(self._get_night())

    @property
    def error_message(self) -> str | None:
        """Why the last request was rejected or has failed, if so."""
        last = self._file.state.finished[-1] if self._file.state.finished else None
        failure = f"the last remote request ({last.action}) failed" if last and last.state == "failed" else None
        return self._storage_error or self._rejection or failure

    def submit_view(self, jpeg: bytes) -> None:
        """Provide the reduced image of the sheet that a request waits for."""
        self._evidence.view_jpeg = jpeg

    def poll(self) -> None:
        """Accept requests, continue transfers and report results. Call it after `Uplink.poll`. It does not block."""
        self._storage_error = None
        with self._handle_storage_errors():
            self._accept_requests()
            self._check_trial()
            self._evidence.record_outcome()
        self._discard_finished_download()
        if (change := self._find_pending(protocol.Change)) and change.chunks and not self._file.state.trial:
            with self._handle_request_errors(change):
                self._continue_download(change)
        for request in self._file.state.pending:
            # The collector stores a crop only for a visit that it has, so the outbox goes first.
            if isinstance(request.action, protocol.EvidenceAction) and self._uplink.is_idle:
                with self._handle_request_errors(request):
                    self._evidence.continue_request(request, self._get_night(), self._clock.trusted)
        self._publish_results()

    def run_idle_step(self, *, may_reclassify: bool = True) -> bool:
        """Apply the next change, or reclassify one batch. Call it only between nights. It can block for a minute.

        Returns:
            Whether a model may have changed.
        """
        self._has_idle_work = False
        change = self._find_pending(protocol.Change)
        if self._file.state.trial or self.needs_restart:
            return False
        if change and (self._files is not None or not change.chunks):
            with self._handle_request_errors(change):
                self._apply_change(change, self._files or {})
            self._discard_finished_download()
            self._has_idle_work = change not in self._file.state.pending  # another request may follow
        elif may_reclassify and not change and (request := self._find_pending(protocol.Reclassify)):
            with self._handle_request_errors(request):
                self._continue_reclassification(request)
        self._publish_results()
        return bool(change and self._has_idle_work)

    @contextmanager
    def _handle_storage_errors(self) -> Iterator[None]:
        """Leave the work that raised `OSError` to be retried."""
        try:
            yield
        except OSError as error:
            self._storage_error = f"a remote request is waiting for the disk: {error.strerror}"

    @contextmanager
    def _handle_request_errors(self, request: Request) -> Iterator[None]:
        with self._handle_storage_errors():
            try:
                yield
            except (OSError, UnkillableWorkerError):
                raise
            except Exception as error:  # noqa: BLE001 - a stored request must not crash the station at every start
                log.warning("The remote request %d (%s) failed: %s", request.serial, request.action_name, error)
                self._file.finish_request(request, str(error) or repr(error), is_done=False)

    def _discard_finished_download(self) -> None:
        change = self._find_pending(protocol.Change)
        if self._download and not (change and self._download.index_digest in change.chunks):
            self._download.close()
            self._download = self._files = None
            if not (change and change.chunks):
                shutil.rmtree(self._file.directory / "chunks", ignore_errors=True)

    def _on_request_list(self, _topic: str, payload: bytes) -> None:
        self._unprocessed_payload = payload

    def _accept_requests(self) -> None:
        if self._unprocessed_payload is None:
            return
        self._rejection, signed_requests = None, []
        with self._record_rejection():
            signed_requests = protocol.parse_request_list(self._unprocessed_payload)
        for signed in signed_requests:
            with self._record_rejection():
                if protocol.decode_json(signed.text, RequestHeader).serial > self._file.state.serial:
                    self._accept_request(signed)
        self._unprocessed_payload = None

    @contextmanager
    def _record_rejection(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self._rejection = f"a remote request was rejected: {error}"

    def _accept_request(self, signed: SignedRequest) -> None:
        header = protocol.verify_request(signed, self._site.trap, self._file_config.updates.public_keys)
        if header.schema != protocol.PROTOCOL_VERSION:
            if header.serial > self._models.serial:
                raise InputError(f"it has version {header.schema}: use mothlab and mothtrap of the same release")
            return
        request = protocol.decode_json(signed.text, Request)
        if len(self._file.state.pending) >= protocol.MAX_REQUEST_COUNT:
            raise InputError(f"{protocol.MAX_REQUEST_COUNT} requests are pending already")
        for pending in self._file.state.pending:
            if request.supersedes(pending) and not self._file.state.trial:
                self._file.finish_request(pending, f"superseded by request {request.serial}", is_done=True)
        self._file.update_state(serial=request.serial, pending=(*self._file.state.pending, request))

    def _continue_download(self, request: Request) -> None:
        if self._download is None:
            cache_directory, local_files = self._file.directory / "chunks", self._models.list_bundle_files()
            self._download = Download(self._site.trap, request.chunks[0], self._uplink, cache_directory, local_files)
        if self._files is None:
            self._files = self._download.poll_files()

    def _apply_change(self, request: Request, files: dict[str, bytes]) -> None:
        if isinstance(request.action, protocol.InstallModel):
            self._models.install_files(files, request.serial, self._host)
            detail = f"installed {request.action.version}"
            self._file.finish_request(request, detail, is_done=True, reclassified_through=_FIRST_CURSOR)
        elif self._uplink.is_connected and self._uplink.has_published:  # else an outage would look like its effect
            self._stage_settings(request, files)

    def _stage_settings(self, request: Request, files: dict[str, bytes]) -> None:
        if isinstance(request.action, protocol.ChangeSettings):
            settings.check_remote_values(request.action.values)
            overrides = settings.merge_values(self._file_config, self._file, request.action.values)
        else:
            path = self._file.directory / f"species-{request.serial}.txt"
            with write_atomically(path) as temp_path:
                temp_path.write_bytes(b"".join(files.values()))
            overrides = settings.merge_values(self._file_config, self._file, {settings.SPECIES_LIST_KEY: path.name})
            validate_in_subprocess(self._models.get_bundle_path("moths"), path, self._host)
        settings.start_trial(self._file, request, overrides)
        self.needs_restart = True

    def _check_trial(self) -> None:
        if not (trial := self._file.state.trial) or self.needs_restart:
            return
        if self._uplink.has_published:
            self._file.finish_request(
                trial.request, "applied", is_done=True, trial=None, reclassified_through=_FIRST_CURSOR
            )
        elif self._uplink.error_message and self._host.get_monotonic_s() >= self._trial_deadline_s:
            settings.revert_trial(self._file, trial, self._uplink.error_message)
            self.needs_restart = True

    def _continue_reclassification(self, request: Request) -> None:
        config = self._models.apply_bundles(settings.apply_remote_settings(self._file_config, self._store.directory))
        cursor = reclassify_batch(config, self._store, self._host, self._file.state.reclassified_through)
        if cursor is None:
            self._file.finish_request(request, "reclassified", is_done=True, reclassified_through=_FIRST_CURSOR)
        elif not self._store.buffered_write_count:
            self._file.update_state(reclassified_through=cursor)
            self._has_idle_work = True

    def _publish_results(self) -> None:
        if self._uplink.is_connected and (results := self._file.build_results()) != self._published_results:
            self._published_results, topic = results, protocol.build_result_topic(self._site.trap)
            on_ack = partial(self._on_results_acknowledged, results)
            self._uplink.publish(topic, msgspec.json.encode(results), retain=True, on_ack=on_ack)

    def _on_results_acknowledged(self, results: ResultList, error_message: str | None) -> None:
        if not error_message:
            with suppress(OSError):  # they are then published again after the next start
                self._file.update_state(reported=results)

    def _find_pending(self, action_type: type | UnionType) -> Request | None:
        return next((request for request in self._file.state.pending if isinstance(request.action, action_type)), None)

    def _get_night(self) -> date:
        return get_night_date(self._clock.now().astimezone(self._site.zone))
