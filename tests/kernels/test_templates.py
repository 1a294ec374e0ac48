import cv2
import numpy as np
import pytest

from mothtrap.frames import Box
from mothtrap.kernels.appearance import measure_objects
from mothtrap.kernels.templates import TEMPLATE_SHAPE, match_templates

UNIT_GAINS = (1, 1, 1)
EMPTY = np.full((64, 64, 3), 200, np.uint8)


def draw_mottled_wedge(random):
    mottle = cv2.resize(random.uniform(20, 130, (8, 8, 3)), (64, 64), interpolation=cv2.INTER_CUBIC)
    wedge = cv2.fillPoly(np.zeros((64, 64), np.uint8), [np.array([(32, 14), (46, 48), (18, 48)])], 1)
    return np.where(wedge[..., None], mottle.clip(0, 255), EMPTY).astype(np.uint8)


def sample_template(image):
    return measure_objects(image, UNIT_GAINS, [Box(18, 14, 29, 35)])[0].template


@pytest.mark.parametrize("seed", range(20))
def test_match_equals_numpy(seed):
    random = np.random.default_rng(seed)
    before, offset = draw_mottled_wedge(random), random.integers(-25, 25, 2) * (seed % 2)
    image = (before + random.normal(0, 15, before.shape)).clip(0, 255).astype(np.uint8)
    template = sample_template(before)
    *rows, background = np.frombuffer(template, np.int16).reshape(TEMPLATE_SHAPE)
    positions, colours, deviations = np.array(rows)[:, :2], np.array(rows)[:, 2:5], np.array(rows)[:, 5]
    steps = np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)])[:, None]
    x, y = np.moveaxis((positions + offset + steps).clip(0, 63), 2, 0)
    levels = image[y, x].astype(int)
    tolerance = np.where(deviations, (deviations // 5).clip(7, 18), 14)[:, None]
    low, high = (levels[0] + levels.min(axis=0)) // 2 - tolerance, (levels[0] + levels.max(axis=0)) // 2 + tolerance
    is_match = ((low <= colours) & (colours <= high)).all(axis=1)
    is_vacant = np.abs(levels[0] - background[2:5]).max(axis=1) < 0.4 * deviations
    expected = (*offset, is_match.mean(), is_match[deviations > 0].mean(), is_vacant[deviations > 0].mean())
    assert match_templates(image, UNIT_GAINS, [template], [offset]) == [pytest.approx(expected)]


@pytest.mark.parametrize("seed", range(20))
def test_search_finds_subpixel_shift_under_other_light(seed):
    random = np.random.default_rng(seed)
    before, other, shift = draw_mottled_wedge(random), draw_mottled_wedge(random), random.uniform(-4, 4, 2)
    image = cv2.warpAffine(before, np.column_stack([np.eye(2), shift]), (64, 64), borderValue=(200,) * 3)
    light = random.uniform(0.5, 1.2, 3)
    templates = [sample_template(before), sample_template(other)]
    same, different = match_templates((image * light).astype(np.uint8), 1 / light, templates, [(0, 0)] * 2, 4, 0.85)
    assert same[:2] == pytest.approx(shift, abs=1.5)
    assert same.foreground_similarity >= 0.9
    assert different.foreground_similarity < 0.5
    assert different[:2] == (0, 0)


def test_departed_object_leaves_its_position_vacant():
    template = sample_template(draw_mottled_wedge(np.random.default_rng(0)))
    [match] = match_templates(EMPTY, UNIT_GAINS, [template], [(0, 0)], 4, 0.85)
    assert (match.foreground_similarity, match.vacancy) == (0, 1)


def test_truncated_template_is_rejected():
    with pytest.raises(ValueError, match="reshape"):
        match_templates(EMPTY, UNIT_GAINS, [b"\0\0"], [(0, 0)])
