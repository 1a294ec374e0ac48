"""Classifies a stored visit again from its crop."""

from msgspec.structs import replace

from mothtrap.frames import Image
from mothtrap.inference.moth_classifier import MothClassifier
from mothtrap.records.visit import Visit


def reclassify_visit(visit: Visit, crop: Image, classifier: MothClassifier) -> Visit:
    """Return `visit` with the classification of `crop`. Its id, revision and state are unchanged."""
    identification = classifier.classify(crop)
    return replace(
        visit,
        taxon=identification.taxon,
        rank=identification.rank,
        confidence=round(identification.confidence, 3),
        best_species=identification.best_species or None,
        order=identification.order,
        family=identification.family,
        model=classifier.name,
    )
