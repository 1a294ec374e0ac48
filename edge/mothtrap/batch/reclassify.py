"""Applies another model or species list to the stored visits of a data directory."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import date

from msgspec.structs import replace

from mothtrap.config import Config
from mothtrap.inference.moth_classifier import MothClassifier
from mothtrap.inference.reclassification import reclassify_visit
from mothtrap.inference.region import Location, get_zone_name
from mothtrap.io.images import UnreadableImageError, read_image
from mothtrap.io.progress import track_progress
from mothtrap.records.status import Deployment
from mothtrap.records.visit import Visit
from mothtrap.store import Store


@dataclass
class ReclassificationSummary:
    """The outcome of `reclassify_store`."""

    ranks: Counter[str] = field(default_factory=Counter)
    """The number of classified visits at each rank."""
    renamed_count: int = 0
    missing_crop_count: int = 0
    """Visits whose crop is absent or unreadable. They are unchanged."""
    open_count: int = 0
    """Visits that a live trap is still tracking. They are unchanged."""


def reclassify_store(store: Store, config: Config, report: Callable[[str], None]) -> ReclassificationSummary:
    """Classify each closed visit from its crop, and store a new revision if anything changed. Reviews are kept.

    Each night is one transaction. `report` receives each distinct notice of the classifiers once.
    """
    summary, classifiers, notices = ReclassificationSummary(), dict[Location, MothClassifier](), set[str]()
    query = "SELECT DISTINCT trap, night FROM visits WHERE NOT retracted ORDER BY trap, night"
    for trap, night_text in track_progress(
        store.read(lambda connection: connection.execute(query).fetchall()), "Nights"
    ):
        night = date.fromisoformat(night_text)
        visits = store.visits(trap, night)
        if (location := _find_location(store, config, visits[0])) not in classifiers:
            model = config.model
            classifiers[location] = MothClassifier(model.bundle, model.species_list, location, model.order_bundle)
        classifier = classifiers[location]
        for notice in classifier.notices:
            if notice not in notices:
                notices.add(notice)
                report(notice)
        revised = list(_reclassify_visits(store, visits, classifier, summary))
        with store.batch():
            for visit in revised:
                store.put(visit)
            for record in store.get_nights(trap, night) if revised else ():
                counts = store.count_taxa(trap, night, apply_reviews=False)
                store.put(replace(record, counts=counts, model=classifier.name))
    return summary


def _find_location(store: Store, config: Config, visit: Visit) -> Location:
    """Prefer the trap's stored deployment, then the configuration, then the UTC offset of its visit."""
    deployment, trap = store.get_status(Deployment, visit.trap) or Deployment(trap=visit.trap), config.trap
    source = deployment if deployment.latitude is not None else trap
    timezone = deployment.timezone or get_zone_name(trap.timezone or visit.start.tzinfo)
    return Location(source.latitude, source.longitude, timezone)


def _reclassify_visits(
    store: Store, visits: list[Visit], classifier: MothClassifier, summary: ReclassificationSummary
) -> Iterator[Visit]:
    for visit in visits:
        if visit.state == "open":
            summary.open_count += 1
            continue
        try:
            crop = read_image(path) if (path := store.crop_file(visit)) else None
        except UnreadableImageError:
            crop = None
        if crop is None:
            summary.missing_crop_count += 1
            continue
        revised = reclassify_visit(visit, crop, classifier)
        summary.ranks[revised.rank] += 1
        summary.renamed_count += revised.taxon != visit.taxon
        if revised != visit:
            yield revised
