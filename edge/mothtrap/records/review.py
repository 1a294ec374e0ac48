"""A person's identification of a visit or flight. It is stored beside the record and outlasts its revisions."""

from typing import Annotated

from msgspec import Meta, Struct

from mothtrap.records.visit import AwareTime, Rank


class Prediction(Struct, frozen=True):
    """The model's identification of a record."""

    taxon: str
    rank: Rank
    confidence: float | None
    model: str | None


class Review(Struct, frozen=True, kw_only=True):
    """A review. For a flight, `taxon` is its group."""

    taxon: str | None
    """None if it is not an insect, so that it does not count."""
    rank: Rank
    reviewer: str
    time: AwareTime
    note: str = ""
    count: Annotated[int, Meta(ge=1)] = 1
    """The number of insects that the record shows."""
    merged_into: str | None = None
    """The id of a visit of the same insect, trap and night. While that one is not retracted, this does not count."""
    prediction: Prediction | None = None
    """What the model said when the review was made. `set_review` fills it."""
