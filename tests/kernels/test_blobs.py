import cv2
import numpy as np
import pytest

from mothtrap.kernels.blobs import BlobFinder

SQUARE = np.ones((3, 3), np.uint8)


def draw_random_scene(random):
    """Widths fall on both sides of the kernel's 64-bit words."""
    height, width = int(random.integers(1, 90)), int(random.choice([1, 5, 63, 64, 65, 127, 128, 150, 200]))
    reference = cv2.resize(random.integers(120, 255, (2, 2, 3), np.uint8), (width, height))
    gains = random.integers(64, 257, 3) / 128
    background = cv2.flip(reference, 1)
    expected = [np.floor(array * gains + 0.5).clip(0, 255).astype(np.uint8) for array in (reference, background)]
    image = np.where(np.arange(width)[:, None] < width // 2, *expected)
    for _ in range(random.integers(12)):
        oval = (random.uniform(0, (width, height)).tolist(), random.uniform(1, 25, 2).tolist(), random.uniform(0, 180))
        cv2.ellipse(image, oval, random.integers(0, 256, 3).tolist(), int(random.choice([-1, -1, 3])))
    image[random.random((height, width)) < 0.04] = 0
    difference = np.minimum(*(cv2.absdiff(image, array) for array in expected)).max(axis=2)
    return image, (reference, background), gains.tolist(), difference


@pytest.mark.parametrize("seed", range(60))
def test_blobs_equal_opencv_connected_components(seed):
    random = np.random.default_rng(seed)
    image, references, gains, difference = draw_random_scene(random)
    threshold, min_area = int(random.integers(100)), 1 + seed % 3 * 15
    finder = BlobFinder(*image.shape[:2])
    finder.find_blobs(255 - image, *references, gains, threshold)  # must leave no state behind
    mask = cv2.morphologyEx((difference > threshold).view(np.uint8), cv2.MORPH_OPEN, SQUARE)
    stats = cv2.connectedComponentsWithStats(cv2.morphologyEx(mask, cv2.MORPH_CLOSE, SQUARE))[2][1:].tolist()
    expected = sorted(tuple(row[:4]) for row in stats if row[4] >= min_area)
    assert sorted(finder.find_blobs(image, *references, gains, threshold, min_area)) == expected


def test_invalid_arguments_are_rejected():
    finder, image = BlobFinder(10, 20), np.zeros((10, 20, 3), np.uint8)
    with pytest.raises(ValueError, match="shape"):
        finder.find_blobs(image, image, image[1:], (1, 1, 1), 10)
    with pytest.raises(ValueError, match="gains"):
        finder.find_blobs(image, image, image, (1, 1, 2.1), 10)
    with pytest.raises(ValueError, match="height=0"):
        BlobFinder(0, 20)
