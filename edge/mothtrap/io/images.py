"""Decode image files to upright 8-bit RGB, at full or reduced size. Corrupt and oversized files are rejected."""

import io
import math
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import simplejpeg

from mothtrap.errors import InputError
from mothtrap.frames import Image

if TYPE_CHECKING:
    import PIL.Image

IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".webp"})
MAX_MEGAPIXELS = 120
MAX_FILE_MB = 500

_ORIENTATION_TAG = 0x0112
# For each EXIF orientation: whether to swap the axes, and then the step along rows and along columns.
_ORIENTATION_TRANSFORMS = {
    2: (0, 1, -1),
    3: (0, -1, -1),
    4: (0, -1, 1),
    5: (1, 1, 1),
    6: (1, 1, -1),
    7: (1, -1, -1),
    8: (1, -1, 1),
}
# libjpeg warnings that do not indicate corruption. Webcams pad frames; many extraneous bytes mean a decoding error.
_BENIGN_WARNINGS = re.compile(
    r"\b\d{1,2} extraneous bytes|extraneous bytes before marker 0x(?!d[0-79])|JFIF|SOS param|Adobe"
)
_TRUNCATED = "the image is cut off or damaged"


class UnreadableImageError(InputError):
    """The image or video at `path` cannot be decoded, for the given `reason`."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"{path}: {reason}")
        self.path = path
        self.reason = reason

    def __reduce__(self) -> tuple[type, tuple[Path, str]]:
        return type(self), (self.path, self.reason)


def read_image(path: Path) -> Image:
    """Decode `path` at full size, compositing transparency over white. Raises UnreadableImageError."""
    return ImageFile(path).decode()


class ImageFile:
    """An encoded image whose header has been validated. Raises UnreadableImageError."""

    def __init__(self, path: Path, data: bytes | None = None) -> None:
        """Read `path`. If `data` is given it is used instead, and `path` appears only in error messages."""
        self.path = path
        self._data = _read_bytes(path) if data is None else data
        jpeg_size = _read_jpeg_size(self._data)
        self._uses_simplejpeg = jpeg_size is not None
        self.orientation = 1
        if jpeg_size and not _may_have_orientation_tag(self._data):
            self.stored_size = jpeg_size
        else:
            with open_with_pillow(path, self._data) as image:
                self.stored_size = image.size
                if image.format in ("JPEG", "MPO"):
                    self.orientation = image.getexif().get(_ORIENTATION_TAG, 1)
        check_image_size(path, *self.stored_size)

    def decode(self, min_side_px: int | None = None, buffer: Image | None = None) -> Image:
        """Decode at full size, or a JPEG at 1/2, 1/4 or 1/8 scale if its longer side stays at least `min_side_px`.

        The result may be a view of `buffer`, which must hold `get_decoded_byte_count(min_side_px)` bytes.
        """
        width, height = self._get_scaled_size(min_side_px)
        pixels = (
            self._decode_jpeg(width, height, buffer)
            if self._uses_simplejpeg
            else self._decode_with_pillow(width, height)
        )
        if self.orientation not in _ORIENTATION_TRANSFORMS:
            return pixels
        swap_axes, row_step, column_step = _ORIENTATION_TRANSFORMS[self.orientation]
        return np.ascontiguousarray((pixels.swapaxes(0, 1) if swap_axes else pixels)[::row_step, ::column_step])

    def get_decoded_byte_count(self, min_side_px: int | None = None) -> int:
        """Return the buffer size that `decode(min_side_px)` needs."""
        return 3 * math.prod(self._get_scaled_size(min_side_px))

    def get_scale_divisor(self, min_side_px: int | None) -> int:
        """Return the factor by which `decode(min_side_px)` reduces a JPEG."""
        return next(
            (factor for factor in (8, 4, 2) if min_side_px and max(self.stored_size) >= factor * min_side_px), 1
        )

    def _get_scaled_size(self, min_side_px: int | None) -> tuple[int, int]:
        (width, height), divisor = self.stored_size, self.get_scale_divisor(min_side_px)
        return -(-width // divisor), -(-height // divisor)

    @property
    def size(self) -> tuple[int, int]:
        """The upright width and height. For formats other than JPEG, valid only after decoding."""
        width, height = self.stored_size
        return (height, width) if self.orientation in (5, 6, 7, 8) else (width, height)

    def _decode_jpeg(self, width: int, height: int, buffer: Image | None) -> Image:
        try:
            pixels: Image = simplejpeg.decode_jpeg(
                self._data, fastupsample=True, min_width=width, min_height=height, buffer=buffer
            )
            return pixels
        except ValueError as warning:
            if not _BENIGN_WARNINGS.search(str(warning)):
                raise UnreadableImageError(self.path, f"{_TRUNCATED} ({warning})") from None
        self._uses_simplejpeg = False
        return self._decode_with_pillow(width, height)

    def _decode_with_pillow(self, width: int, height: int) -> Image:
        from PIL import Image as Pillow
        from PIL import ImageOps

        with open_with_pillow(self.path, self._data) as image:
            if image.format in ("JPEG", "MPO"):
                image.draft("RGB", (width, height))
                last_row = np.asarray(image.crop((0, image.height - 1, image.width, image.height)))
                if np.isin(last_row, (127, 128)).all():  # Pillow hides libjpeg's warnings; missing rows are grey
                    raise UnreadableImageError(self.path, _TRUNCATED)
            else:  # a PNG's EXIF may follow its pixels, and Pillow rotates a TIFF as it loads it
                image.load()
                if image.format != "TIFF" and image.getexif().get(_ORIENTATION_TAG, 1) != 1:
                    image = ImageOps.exif_transpose(image)
                self.stored_size = image.size
            if image.mode.startswith("I"):
                return np.dstack([(np.asarray(image) >> 8).astype(np.uint8)] * 3)
            if image.mode in ("RGBA", "LA", "PA") or "transparency" in image.info:
                image = Pillow.alpha_composite(Pillow.new("RGBA", image.size, "white"), image.convert("RGBA"))
            return np.array(image if image.mode == "RGB" else image.convert("RGB"))


@contextmanager
def open_with_pillow(path: Path, data: bytes | None = None) -> Iterator["PIL.Image.Image"]:
    """Parse a file's header, and convert decoding errors in the block to UnreadableImageError."""
    from PIL import Image as Pillow  # imported lazily: most JPEGs do not need it
    from PIL import UnidentifiedImageError

    warnings.filterwarnings("ignore", module=r"PIL\.")  # about odd metadata, and a size limit lower than ours
    try:
        source = path if data is None else io.BytesIO(data)
        with Pillow.open(source, formats=["JPEG", "PNG", "BMP", "TIFF", "WEBP"]) as image:
            yield image
    except UnreadableImageError:
        raise
    except UnidentifiedImageError:
        size = path.stat().st_size if data is None else len(data)
        reason = "not a JPEG, PNG, TIFF, BMP or WebP image" if size else "the file is empty"
        raise UnreadableImageError(path, reason) from None
    except Pillow.DecompressionBombError:
        raise UnreadableImageError(path, f"the image is over the limit of {MAX_MEGAPIXELS} megapixels") from None
    except (OSError, SyntaxError, ValueError, EOFError, IndexError) as error:
        raise UnreadableImageError(path, getattr(error, "strerror", None) or f"{_TRUNCATED} ({error})") from None


def check_image_size(path: Path, width: int, height: int) -> None:
    """Raise UnreadableImageError if `width` x `height` exceeds `MAX_MEGAPIXELS`."""
    if width * height > MAX_MEGAPIXELS * 1e6:
        raise UnreadableImageError(path, f"{width} x {height} pixels is over the limit of {MAX_MEGAPIXELS} megapixels")


def _read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_MB * 1e6:
            raise UnreadableImageError(path, f"the file is over the limit of {MAX_FILE_MB} MB")
        return path.read_bytes()
    except OSError as error:
        raise UnreadableImageError(path, error.strerror or str(error)) from None


def _may_have_orientation_tag(jpeg: bytes) -> bool:
    """Search for the tag in either byte order. Most traps omit it, and parsing EXIF with Pillow is slow."""
    start = jpeg.find(b"Exif\0\0", 0, 1 << 18)
    exif = jpeg[start : start + int.from_bytes(jpeg[start - 2 : start], "big")] if start > 0 else b""
    return b"\x01\x12\x00" in exif or b"\x12\x01\x03\x00" in exif or b"\x12\x01\x04\x00" in exif


def _read_jpeg_size(data: bytes) -> tuple[int, int] | None:
    """Return the width and height of a JPEG that simplejpeg decodes to correct RGB, else None."""
    if not data.startswith(b"\xff\xd8"):
        return None
    try:
        height, width, colour_space, _ = simplejpeg.decode_jpeg_header(data, strict=False)
    except (ValueError, KeyError):
        return None
    return None if colour_space in ("CMYK", "YCCK") else (width, height)
