"""Publish the images that signed requests ask for, within a daily byte budget."""

from collections import Counter
from datetime import date
from functools import partial
from pathlib import Path

from mothtrap.errors import InputError
from mothtrap.records.visit import Visit
from mothtrap.station.remote.chunks import compute_digest
from mothtrap.station.remote.protocol import Request, SendCrops, SendSample, SendView, build_image_topic
from mothtrap.station.remote.state import StateFile
from mothtrap.store import Store
from mothtrap.uplink import Uplink


class EvidenceSender:
    """Sends one image at a time. Its bytes are charged on disk before it is published."""

    def __init__(self, trap: str, budget_bytes: float, state_file: StateFile, store: Store, uplink: Uplink) -> None:
        self._trap, self._budget_bytes = trap, budget_bytes
        self._state_file, self._store, self._uplink = state_file, store, uplink
        self._exhausted_night: date | None = None
        self._outcome: tuple[Request, str | None, str | None] | None = None
        self.is_sending = False
        self.view_jpeg: bytes | None = None

    def check_enabled(self) -> None:
        """Raise `InputError` unless the configuration permits images."""
        if not self._budget_bytes:
            raise InputError("updates.evidence_kb_per_day is 0, so this trap publishes no image")

    def record_outcome(self) -> None:
        """Store the broker's response to the last image, if there is one."""
        if self._outcome is None:
            return
        request, visit_id, error_message = self._outcome
        sent_crops = self._state_file.state.sent_crops
        if error_message or visit_id is None:
            self._state_file.finish_request(request, error_message or "sent a view", is_done=not error_message)
        else:
            sent_ids = (*sent_crops.get(request.serial, ()), visit_id)
            self._state_file.update_state(sent_crops=sent_crops | {request.serial: sent_ids})
        self._outcome, self.is_sending = None, False

    def continue_request(self, request: Request, night: date, is_clock_trusted: bool) -> None:
        """Publish the next image of `request` if the budget of `night` allows it, or finish the request.

        Raises:
            InputError: The request cannot be answered.
        """
        self.check_enabled()
        if self.is_sending or self._exhausted_night == night:
            return
        if isinstance(request.action, SendView):
            jpeg, self.view_jpeg = self.view_jpeg, None
            if jpeg:
                self._publish_image(request, None, jpeg, night, is_clock_trusted)
            return
        assert isinstance(request.action, SendCrops | SendSample)
        paths, sent_ids = self._select_crops(request.action), self._state_file.state.sent_crops.get(request.serial, ())
        if visit_id := next((visit_id for visit_id in paths if visit_id not in sent_ids), None):
            self._publish_image(request, visit_id, paths[visit_id].read_bytes(), night, is_clock_trusted)
            return
        missing_ids = set(request.action.visit_ids) - set(sent_ids) if isinstance(request.action, SendCrops) else set()
        detail = f"sent {len(sent_ids)} crops" + (
            f"; none is stored for {', '.join(sorted(missing_ids))}" * bool(missing_ids)
        )
        self._state_file.finish_request(request, detail, is_done=bool(sent_ids) and not missing_ids)

    def has_budget(self, night: date) -> bool:
        """Return whether no image has been deferred to the day after `night`."""
        return self._exhausted_night != night

    def _publish_image(
        self, request: Request, visit_id: str | None, jpeg: bytes, night: date, is_clock_trusted: bool
    ) -> None:
        if len(jpeg) > self._budget_bytes:
            raise InputError(f"an image of {len(jpeg):,} bytes exceeds updates.evidence_kb_per_day")
        state = self._state_file.state
        budget_night = state.budget_night or night
        # An untrusted clock that runs backwards after each boot must not renew the budget.
        is_renewed = night > budget_night or (night < budget_night and is_clock_trusted)
        used_bytes = len(jpeg) + (0 if is_renewed else state.budget_used_bytes)
        if used_bytes > self._budget_bytes:
            self._state_file.update_state(budget_night=budget_night)
            self._exhausted_night = night
            return
        self._state_file.update_state(budget_night=night if is_renewed else budget_night, budget_used_bytes=used_bytes)
        self.is_sending = True
        self._uplink.publish(
            build_image_topic(self._trap, visit_id), jpeg, on_ack=partial(self._on_ack, request, visit_id)
        )

    def _on_ack(self, request: Request, visit_id: str | None, error_message: str | None) -> None:
        self._outcome = (request, visit_id, error_message)

    def _select_crops(self, action: SendCrops | SendSample) -> dict[str, Path]:
        """Return the crop files by visit id. A sample takes each taxon in turn, in a fixed pseudo-random order."""
        if isinstance(action, SendCrops):
            visits = filter(None, (self._store.get(Visit, self._trap, visit_id) for visit_id in action.visit_ids))
            return {visit.id: path for visit in visits if (path := self._store.crop_file(visit))}
        taxon_counts: Counter[str] = Counter()
        candidates: list[tuple[int, int, str, Path]] = []
        for visit in sorted(
            self._store.visits(self._trap, action.night), key=lambda visit: compute_digest(visit.id.encode())
        ):
            if visit.state == "closed" and (path := self._store.crop_file(visit)):
                taxon_counts[visit.taxon] += 1
                candidates.append((taxon_counts[visit.taxon], len(candidates), visit.id, path))
        return {visit_id: path for _, _, visit_id, path in sorted(candidates)[: action.count]}
