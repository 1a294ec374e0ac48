"""The thresholds of the sheet pipeline."""

import math
from typing import NamedTuple

from mothtrap.kernels.pair_costs import Weights


class SheetParameters(NamedTuple):
    """Pixels are those of `Frame.small`, and levels are 8-bit. Gates are fractions of the image diagonal."""

    # Change detection
    min_brightness_level: float = 16.0
    """A darker frame is skipped: the lamp is off, or the lens is covered."""
    change_contrast: float = 0.075
    """The difference at which a pixel has changed, as a fraction of the sheet's brightness."""
    min_change_level: int = 6
    min_change_area_px: int = 12

    # Gating of the detector
    min_region_contrast: float = 0.06
    """A changed region with less contrast is empty sheet, and needs no network pass."""
    min_coarse_size_px: int = 16
    """A smaller region is examined only at the detector's full resolution."""
    patch_object_size_px: int = 26
    patch_margin_px: int = 7
    """With `patch_object_size_px`, in pixels of the network's input."""
    full_pass_interval: int = 200
    """The number of frames with a partial pass between two full passes."""

    # Detection scores, as multiples of the detector's calibrated threshold
    tracking_score_factor: float = 0.5
    """To continue a track."""
    arrival_score_factor: float = 0.85
    """To start a track on something that has just appeared."""
    overlap_score_factor: float = 0.9
    """Added to that, in proportion to how much of it lies within other tracks."""
    unchanged_score_factor: float = 1.4
    """To start a track on pixels that an earlier pass rejected."""
    certain_score_factor: float = 1.25
    """For a track that has arrived or moved to count even if the classifier rejects it."""
    min_sharpness: float = 0.3
    """An insect that never rests counts only if it is this sharp. Otherwise it is flying near the lens."""
    min_undetected_contrast: float = 0.25
    """For an object that arrives, and that the network misses, to start a track."""
    min_size_fraction: float = 1 / 70
    """The size limit: the longer side of a box, as a fraction of the frame's longer side."""

    # Template matching, in fractions of a template's samples
    search_radius_px: int = 4
    """Covers wind and fidgeting."""
    camera_shift_radius_px: int = 28
    unmoved_similarity: float = 0.85
    overlapped_similarity: float = 0.55
    max_overlapped_vacancy: float = 0.1
    max_occluded_vacancy: float = 0.3
    min_vacated_vacancy: float = 0.7

    # Association. Costs approximate the negative log odds that a pair is one insect.
    weights: Weights = Weights(
        distance=20, length=6, breadth=2, brightness=13, hue=40, overlap=0.4, max_length=math.log(2)
    )
    max_cost: float = 9.0
    """Between frames up to `short_gap_s` apart, where a departure and an arrival rarely coincide."""
    max_explained_cost: float = 3.5
    """For a changed region, which then needs no network pass."""
    max_weak_cost: float = 7.0
    """For a detection under the arrival score, or a changed region in which the network found nothing."""
    max_long_gap_cost: float = 2.0
    """From `long_gap_s` on. Between the two gaps the limit is interpolated on a logarithmic scale."""
    short_gap_s: float = 3.0
    long_gap_s: float = 60.0
    min_gate: float = 0.04
    max_gate: float = 0.13
    gate_per_s: float = 0.06
    missing_penalty: float = 0.5
    """As a fraction of the cost limit."""
    truncated_shape_weight: float = 0.3
    duplicate_iou: float = 0.45

    # A missing track ends after two frames and one of these timeouts.
    lost_timeout_s: float = 8.0
    edge_timeout_s: float = 20.0
    occluded_timeout_s: float = 600.0

    # The probability of "not an insect" above which a track is not counted
    non_insect_probability: float = 0.8
    all_night_non_insect_probability: float = 0.25
    all_night_s: float = 4 * 3600.0
    """The duration from which the last threshold applies to a track that neither arrived, moved nor left."""
    speck_size_fraction: float = 0.025
    """Under this fraction of the frame, only arrival, motion or departure tells an insect from a speck of dirt."""
