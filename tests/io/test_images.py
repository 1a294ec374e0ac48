import struct

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from mothtrap.io.images import ImageFile, UnreadableImageError, read_image
from mothtrap.io.resize import MIN_SIDE_PX, downscale_for_detection

PIXELS = cv2.resize(np.random.default_rng(0).integers(0, 256, (3, 4, 3), np.uint8), (320, 240))


def assert_close(pixels, expected):
    assert (pixels.shape, pixels.dtype, pixels.flags.c_contiguous) == (np.shape(expected), np.uint8, True)
    assert np.abs(pixels.astype(int) - expected).mean() < 3


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("a.jpg", "RGB", {}),
        ("a.jpg", "RGB", {"progressive": True}),
        ("a.jpg", "L", {}),
        ("a.jpg", "CMYK", {}),
        ("a.png", "P", {}),
        ("a.png", "RGBA", {}),
        ("a.tif", "RGB", {}),
        ("a.bmp", "RGB", {}),
        ("a.webp", "RGB", {"lossless": True}),
        ("really-a-png.jpg", "RGB", {"format": "PNG"}),
    ],
)
def test_every_format_decodes_to_rgb(tmp_path, name, mode, options):
    image = Image.fromarray(PIXELS).convert(mode)
    image.save(tmp_path / name, **options)
    assert_close(read_image(tmp_path / name), np.asarray(image.convert("RGB")))


def test_sixteen_bits_are_scaled_and_not_clipped(tmp_path):
    cv2.imwrite(str(tmp_path / "colour.png"), PIXELS[..., ::-1].astype(np.uint16) * 257)
    cv2.imwrite(str(tmp_path / "grey.png"), PIXELS[..., 0].astype(np.uint16) * 257)
    assert_close(read_image(tmp_path / "colour.png"), PIXELS)
    assert_close(read_image(tmp_path / "grey.png"), PIXELS[..., [0, 0, 0]])


def test_transparent_parts_are_white(tmp_path):
    Image.new("RGBA", (8, 8), (0, 0, 0, 0)).save(tmp_path / "a.png")
    assert (read_image(tmp_path / "a.png") == 255).all()


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
@pytest.mark.parametrize("orientation", [*range(1, 9), 35])
def test_exif_orientation_is_applied(tmp_path, name, orientation):
    image = Image.fromarray(PIXELS)
    image.getexif()[0x0112] = orientation if name != "a.tif" or orientation < 9 else 1
    image.save(tmp_path / name, exif=image.getexif())
    file, upright = ImageFile(tmp_path / name), ImageOps.exif_transpose(image)
    assert_close(file.decode(), np.asarray(upright))
    assert file.size == upright.size


def set_jpeg_size(jpeg, side):
    offset = jpeg.index(b"\xff\xc0") + 5
    return jpeg[:offset] + struct.pack(">HH", side, side) + jpeg[offset + 4 :]


def add_padding(jpeg):
    return jpeg.replace(b"\xff\xda", b"\0\0\0\xff\xda", 1)


@pytest.mark.parametrize(
    ("suffix", "corrupt", "reason"),
    [
        (".jpg", lambda data: b"", "empty"),
        (".jpg", lambda data: b"some notes", "not a JPEG"),
        (".jpg", lambda data: data[:100], "cut off|not a JPEG"),
        (".jpg", lambda data: data[: len(data) // 2], "cut off"),
        (".jpg", lambda data: data[: len(data) // 2] + b"\xff\xd9", "cut off"),
        (".jpg", lambda data: add_padding(data)[: len(data) // 2] + b"\xff\xd9", "cut off"),
        (".jpg", lambda data: data[: len(data) // 2] + bytes(len(data)), "cut off"),
        (".jpg", lambda data: set_jpeg_size(data, 60000), "120 megapixels"),
        (".png", lambda data: data[: len(data) // 2], "cut off"),
    ],
)
def test_corrupt_file_is_rejected(tmp_path, suffix, corrupt, reason):
    path = tmp_path / f"a{suffix}"
    path.write_bytes(corrupt(cv2.imencode(suffix, PIXELS)[1].tobytes()))
    with pytest.raises(UnreadableImageError, match=reason):
        ImageFile(path).decode(40)


@pytest.mark.parametrize(
    "pad", [add_padding, lambda data: data[:-2] + bytes(40) + data[-2:], lambda data: data + bytes(5000)]
)
def test_webcam_padding_is_accepted(tmp_path, pad):
    (tmp_path / "a.jpg").write_bytes(pad(cv2.imencode(".jpg", PIXELS[..., ::-1])[1].tobytes()))
    assert_close(read_image(tmp_path / "a.jpg"), PIXELS)


@pytest.mark.parametrize(
    ("width", "height"), [(160, 120), (640, 480), (1500, 1000), (1919, 1281), (2160, 3840), (9248, 6944), (3000, 2)]
)
def test_any_size_downscales_to_about_480_pixels(tmp_path, width, height):
    cv2.imwrite(str(tmp_path / "a.jpg"), np.full((height, width), 200, np.uint8))
    small = downscale_for_detection(ImageFile(tmp_path / "a.jpg").decode(MIN_SIDE_PX))
    assert 384 <= max(small.shape) <= 720
    assert small.shape[0] == pytest.approx(small.shape[1] * height / width, abs=1.5)
    assert small.flags.c_contiguous
    assert (small == 200).all()
