"""Classify a trap's stored crops again, one resumable batch at a time."""

from contextlib import suppress
from datetime import date
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from mothtrap.config import Config
from mothtrap.errors import InputError
from mothtrap.hardware.host import Host
from mothtrap.records.visit import Visit
from mothtrap.station.workers.process import WorkerTask, call_in_subprocess
from mothtrap.store import Store

_BATCH_SIZE = 100
_BATCH_TIMEOUT_S = 120

type Cursor = tuple[date, str]


def reclassify_batch(config: Config, store: Store, host: Host, cursor: Cursor) -> Cursor | None:
    """Revise the next visits after `cursor`, and their nights, with the models of `config`.

    Returns:
        The cursor of the last visit, or None if no visit with a crop follows `cursor`.
    """
    trap = config.get_site().trap
    nights = [night for night in store.get_nights(trap) if night.night >= cursor[0]]
    crops: list[tuple[Visit, Path]] = []
    for night in sorted(nights, key=lambda night: night.night):
        visits = sorted(store.visits(trap, night.night), key=lambda visit: visit.id)
        crops += [
            (visit, path) for visit in visits if (visit.night, visit.id) > cursor and (path := store.crop_file(visit))
        ]
        if len(crops) >= _BATCH_SIZE:
            break
    if not (crops := crops[:_BATCH_SIZE]):
        return None
    revised: list[Visit] = call_in_subprocess(partial(_ReclassifyTask, config), crops, host, _BATCH_TIMEOUT_S)
    models = {visit.night: visit.model for visit in revised}
    with store.batch():
        for visit in revised:
            store.put(visit)
        for night in nights:
            if night.night in models:
                store.put(
                    replace(
                        night,
                        counts=store.count_taxa(trap, night.night, apply_reviews=False),
                        model=models[night.night],
                    )
                )
    return crops[-1][0].night, crops[-1][0].id


class _ReclassifyTask(WorkerTask):
    def __init__(self, config: Config) -> None:
        from mothtrap.inference.moth_classifier import MothClassifier

        self._classifier = MothClassifier.from_config(config)

    def handle_request(self, request: list[tuple[Visit, Path]]) -> list[Visit]:
        from mothtrap.inference.reclassification import reclassify_visit
        from mothtrap.io.images import read_image

        revised = []
        for visit, path in request:
            with suppress(InputError):  # a visit with an unreadable crop keeps its classification
                revised.append(reclassify_visit(visit, read_image(path), self._classifier))
        return revised
