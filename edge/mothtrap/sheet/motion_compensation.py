"""Keeps tracks on their objects when the camera shifts. Resting objects are the landmarks; no image is resampled."""

from collections.abc import Sequence

import cv2
import numpy as np

from mothtrap.frames import Image
from mothtrap.kernels.templates import TemplateMatch, match_templates
from mothtrap.sheet.change_detection import Gains
from mothtrap.sheet.parameters import SheetParameters
from mothtrap.sheet.track import Track

_MIN_LANDMARK_COUNT, _MAX_LANDMARK_COUNT = 2, 8
_MAX_RESIDUAL_PX = 2.0
_MAX_ROTATION_RAD = 0.1


def compensate_camera_shift(
    image: Image, gains: Gains, tracks: Sequence[Track], matches: Sequence[TemplateMatch], parameters: SheetParameters
) -> bool:
    """If most landmarks fail their `matches` and one rigid motion explains that, shift `tracks` and return True."""
    min_similarity = parameters.unmoved_similarity
    landmarks = [
        (track, match)
        for track, match in zip(tracks, matches, strict=True)
        if not track.missed_frame_count and (track.stationary_frame_count > 0 or not track.id)
    ]
    displaced = [track for track, match in landmarks if match.foreground_similarity < min_similarity]
    if len(displaced) < _MIN_LANDMARK_COUNT or 2 * len(displaced) <= len(landmarks):
        return False
    displaced = sorted(displaced, key=lambda track: -track.stationary_frame_count)[:_MAX_LANDMARK_COUNT]
    templates, offsets = [track.detection.template for track in displaced], [track.offset for track in displaced]
    found = match_templates(image, gains, templates, offsets, parameters.camera_shift_radius_px, min_similarity)
    pairs = [
        (track.bounds.centre, track.detection.bounds.translate(match.offset_x, match.offset_y).centre)
        for track, match in zip(displaced, found, strict=True)
        if match.foreground_similarity >= min_similarity
    ]
    if len(pairs) < _MIN_LANDMARK_COUNT:
        return False
    before, after = np.array(pairs).swapaxes(0, 1).copy()
    motion, inliers = cv2.estimateAffinePartial2D(before, after, ransacReprojThreshold=_MAX_RESIDUAL_PX)
    if motion is None or 2 * inliers.sum() < len(displaced):
        return False
    if abs(motion[0, 0] - 1) > _MAX_ROTATION_RAD**2 or abs(motion[0, 1]) > _MAX_ROTATION_RAD:
        return False
    for track in tracks:
        centre = track.bounds.centre
        track.follow_camera(*np.rint(motion @ np.array([*centre, 1]) - centre).astype(int).tolist())
    return True
