"""Read a photo's capture time from its EXIF tags or from a trail camera's MakerNote."""

import re
import struct
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from pathlib import Path

from mothtrap.io.images import check_image_size, open_with_pillow

_EXIF_DIRECTORY_TAG = 0x8769
_MAKER_NOTE_TAG = 0x927C
# The date-time, subsecond and offset tags of DateTimeOriginal and DateTimeDigitized, and of DateTime (last modified).
_CAPTURE_TAGS = ((0x9003, 0x9291, 0x9011), (0x9004, 0x9292, 0x9012))
_MODIFICATION_TAGS = (0x0132, 0x9290, 0x9010)
_DATE_TIME = re.compile(r"\s*((?:19|2\d)\d\d)\D(\d\d?)\D(\d\d?)\D+(\d\d?)\D(\d\d?)(?:[:.-](\d\d?))?")
_OFFSET = re.compile(r"\s*([+-])([01]?\d)(?::?([0-5]\d))?(?!\d)")
# By signature: the offset and format of the time in a Reconyx MakerNote, and the order of its fields.
_RECONYX_LAYOUTS = {
    b"\x01\xf1": (22, "<6H", ("second", "minute", "hour", "month", "day", "year")),  # HyperFire
    b"RECONYXH2": (62, "<6H", ("second", "minute", "hour", "month", "day", "year")),  # HyperFire 2
    b"RECONYXUF": (59, "<5BH", ("second", "minute", "hour", "day", "month", "year")),  # UltraFire
}


def read_exif_time(path: Path, *, use_modification_time: bool = True) -> datetime | None:
    """Return the capture time of a photo, aware if it records a UTC offset, or None. Raises UnreadableImageError.

    With `use_modification_time`, the DateTime tag is the last resort. Image editors overwrite it.
    """
    with open_with_pillow(path) as image:
        check_image_size(path, *image.size)
        exif = image.getexif()
        tags = {**exif, **exif.get_ifd(_EXIF_DIRECTORY_TAG)}
    times = [_parse_tags(*(str(tags.get(tag, "")) for tag in group)) for group in (*_CAPTURE_TAGS, _MODIFICATION_TAGS)]
    capture_time = times[0] or times[1] or _parse_maker_note(tags.get(_MAKER_NOTE_TAG))
    return capture_time or (times[2] if use_modification_time else None)


def _parse_tags(date_time: str, subsecond: str, offset: str) -> datetime | None:
    if not (fields := _DATE_TIME.match(date_time)):
        return None
    year, month, day, hour, minute, second = map(int, fields.groups("0"))
    microsecond = int(re.sub(r"\D", "", subsecond)[:6].ljust(6, "0"))
    zone = None
    if parts := _OFFSET.match(offset):
        zone = timezone(int(f"{parts[1]}1") * timedelta(hours=int(parts[2]), minutes=int(parts[3] or 0)))
    try:
        # Some cameras write the hour after midnight as 24, with the new day's date.
        return datetime(year, month, day, 0 if hour == 24 else hour, minute, second, microsecond, zone)
    except ValueError:  # such as the zeros of a clock that was never set
        return None


def _parse_maker_note(note: object) -> datetime | None:
    for signature, (offset, layout, names) in _RECONYX_LAYOUTS.items():
        if isinstance(note, bytes) and note.startswith(signature):
            with suppress(struct.error):
                fields = dict(zip(names, struct.unpack_from(layout, note, offset), strict=True))
                return _parse_tags("{year}:{month}:{day} {hour}:{minute}:{second}".format(**fields), "", "")
    return None
