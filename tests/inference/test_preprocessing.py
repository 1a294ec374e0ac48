import numpy as np
import pytest

from mothtrap.inference.preprocessing import CropSettings, iter_pass_inputs, prepare_crop
from tests.support.toy_moths import draw_toy_moth

SETTINGS, ALIGNED = CropSettings(size_px=64), CropSettings(size_px=64, align=True)
BROWN = (90, 60, 30)


def measure_extent(square):
    rows, columns = np.nonzero(square[..., 2] < 110)
    return np.ptp(columns) + 1, np.ptp(rows) + 1


@pytest.mark.parametrize("side_px", [48, 96, 700])
@pytest.mark.parametrize("angle_deg", [0, 30, 90, 135])
def test_alignment_normalises_rotation_and_scale(side_px, angle_deg):
    square = next(iter_pass_inputs(draw_toy_moth(BROWN, side_px=side_px, angle_deg=angle_deg), ALIGNED))
    assert measure_extent(square) == pytest.approx((55, 28), abs=4)


def test_white_balance_and_exposure_are_corrected():
    image = draw_toy_moth(BROWN)
    dim_and_blue = (image * (0.55, 0.65, 0.85)).astype(np.uint8)
    assert np.abs(prepare_crop(dim_and_blue, SETTINGS).astype(int) - prepare_crop(image, SETTINGS)).max() <= 3


@pytest.mark.parametrize(("fit", "extent"), [("pad", (30, 15)), ("stretch", (32, 32)), ("centre_crop", (64, 32))])
def test_fit_makes_crop_square(fit, extent):
    crop = np.full((200, 400, 3), 200, np.uint8)
    crop[50:150, 100:300] = BROWN
    square = prepare_crop(crop, CropSettings(size_px=64, fit=fit, sheet_grey=None))
    assert measure_extent(square) == pytest.approx(extent, abs=1)
    assert (square[0, 0] == 200).all()


@pytest.mark.parametrize("shape", [(1, 1), (1, 900), (900, 2)])
def test_degenerate_crop_gives_full_size_inputs(shape):
    squares = iter_pass_inputs(np.full((*shape, 3), 200, np.uint8), ALIGNED)
    assert [square.shape for square in squares] == [(64, 64, 3)] * 4


def test_later_aligned_passes_darken_insect_but_not_sheet():
    first, _, third, _ = iter_pass_inputs(draw_toy_moth(BROWN), ALIGNED)
    assert (third[32, 32] < 0.8 * first[32, 32]).all()
    assert (third[0, 0] == first[0, 0]).all()
