"""The [sheet] table."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

_Fraction = Annotated[float, Meta(ge=0, le=1)]


class SheetSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The scale of the sheet, and the rule for counting a visit."""

    width_mm: Annotated[float, Meta(gt=0)] | None = None
    """The width of the field of view. Without it no length is reported."""
    empty_photo: Path | None = None
    """A photo of the empty sheet: what it shows is never counted."""
    min_frames: Annotated[int, Meta(ge=1)] = 4
    """A visit counts once it has been seen in this many frames..."""
    min_span_s: Annotated[float, Meta(ge=0)] = 6.0
    """...over at least this time. Where frames are typically farther apart, one sharp detection counts."""
    min_area_mm2: Annotated[float, Meta(gt=0)] | None = None
    """Replaces the default size limit, which is relative to the image. Without width_mm, it assumes 320 mm."""
    region: tuple[_Fraction, _Fraction, _Fraction, _Fraction] | None = None
    """The left, top, right and bottom of the sheet, as fractions of the image. Insects outside it are ignored."""

    def __post_init__(self) -> None:
        if self.region and not (self.region[0] < self.region[2] and self.region[1] < self.region[3]):
            raise ValueError(
                f"region={list(self.region)} must be [left, top, right, bottom], with left < right and top < bottom"
            )
