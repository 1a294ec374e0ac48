"""Resize images, and derive `Frame.small` from an image of any size."""

import cv2

from mothtrap.frames import DETECTION_WIDTH_PX, Image

MIN_SIDE_PX = DETECTION_WIDTH_PX * 4 // 5
MAX_SIDE_PX = DETECTION_WIDTH_PX * 3 // 2


def downscale_for_detection(image: Image) -> Image:
    """Scale `image` so that its longer side is within `MIN_SIDE_PX` and `MAX_SIDE_PX`. It may be returned as is."""
    # OpenCV halves much faster than it averages over any other area.
    while max(image.shape[:2]) >= 2 * MIN_SIDE_PX and min(image.shape[:2]) > 1:
        height, width = image.shape[0] // 2, image.shape[1] // 2
        image = resize_image(image[: 2 * height, : 2 * width], width, height)
    height, width = image.shape[:2]
    if MIN_SIDE_PX <= max(height, width) <= MAX_SIDE_PX:
        return image
    scale = DETECTION_WIDTH_PX / max(height, width)
    return resize_image(image, max(round(width * scale), 1), max(round(height * scale), 1))


def resize_image(image: Image, width: int, height: int) -> Image:
    """Return `image` at `width` x `height` pixels, without a copy if it already has that size."""
    if image.shape[:2] == (height, width):
        return image
    method = cv2.INTER_AREA if 2 * width <= image.shape[1] else cv2.INTER_LINEAR
    return cv2.resize(image, (width, height), interpolation=method).astype("uint8", copy=False)
