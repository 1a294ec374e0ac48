import cv2
import numpy as np
import pytest

from mothtrap.frames import Box
from mothtrap.kernels.appearance import measure_objects

BACKGROUND = np.array([200, 210, 190])
UNIT_GAINS = (1, 1, 1)


def draw_ellipse(image, centre, axes, angle_deg, colour):
    mask = cv2.ellipse(np.zeros(image.shape[:2], np.uint8), (centre, axes, angle_deg), 1, -1)
    image[mask > 0] = colour
    return mask


@pytest.mark.parametrize("seed", range(30))
def test_appearance_equals_numpy(seed):
    random = np.random.default_rng(seed)
    image = np.full((80, 100, 3), BACKGROUND, np.uint8)
    centre, axes = random.uniform(25, 55, 2).tolist(), (random.uniform(24, 40), random.uniform(5, 15))
    mask = draw_ellipse(image, centre, axes, random.uniform(0, 180), random.integers(10, 100, 3))
    y, x = np.nonzero(mask)
    image[y, x, 1] += random.integers(0, 20, len(x), np.uint8)
    box = Box(*cv2.boundingRect(mask))

    [(foreground_box, appearance, _)] = measure_objects(image, UNIT_GAINS, [box.expand(3, image.shape)])

    variances, vectors = np.linalg.eigh(np.cov(x, y, bias=True) + np.eye(2) / 12)
    breadth, length = 4 * np.sqrt(variances)
    extent = np.ptp(np.column_stack([x, y]) @ vectors[:, 1]) + 1
    colour = image[y, x].mean(axis=0) / (BACKGROUND + 1)
    deviation = np.abs(image[y, x] - BACKGROUND).max(axis=1)
    contrast = (deviation**2).sum() / deviation.sum() / (BACKGROUND.max() + 16)
    slope = np.abs(np.gradient(2.0 * image[..., 1])).max(axis=0)[y, x]
    sharpness = (slope**2).sum() / slope.sum() / (contrast * (BACKGROUND.max() + 16))
    assert foreground_box == box
    assert appearance == pytest.approx((len(x), length, breadth, extent, *colour, contrast, sharpness), rel=1e-4)


def test_overlapping_neighbour_is_excluded():
    image = np.full((80, 100, 3), BACKGROUND, np.uint8)
    own = draw_ellipse(image, (40, 40), (40, 10), 45, (40, 40, 40))
    other = draw_ellipse(image, (52, 28), (12, 12), 0, (160, 40, 40))
    own_box, other_box = (Box(*cv2.boundingRect(mask)) for mask in (own, other))
    [alone], [beside] = (measure_objects(image, UNIT_GAINS, [own_box], boxes) for boxes in ([], [other_box]))
    assert alone.appearance.area > own.sum() + 30
    assert beside.appearance.area == pytest.approx(own.sum(), abs=15)


def test_empty_sheet_has_no_contrast():
    image = np.full((9, 9, 3), BACKGROUND, np.uint8)
    measurements = measure_objects(image, UNIT_GAINS, [Box(0, 0, 9, 9), Box(8, 8, 1, 1)])
    assert [measurement.appearance.contrast for measurement in measurements] == [0, 0]


@pytest.mark.parametrize("box", [Box(-1, 0, 5, 5), Box(5, 5, 5, 4), Box(2, 2, 0, 3)])
def test_box_outside_image_is_rejected(box):
    with pytest.raises(ValueError, match="inside"):
        measure_objects(np.zeros((9, 9, 3), np.uint8), UNIT_GAINS, [box])
