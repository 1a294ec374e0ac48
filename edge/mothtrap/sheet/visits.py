"""Decides which tracks count as visits."""

from mothtrap.config.sheet import SheetSettings
from mothtrap.sheet.checkpoint import TrackState
from mothtrap.sheet.detection import Detection
from mothtrap.sheet.parameters import SheetParameters
from mothtrap.sheet.track import Track

NOMINAL_WIDTH_MM = 320.0
_MIN_BLURRED_REST_FRAME_COUNT = 3


class CountingRule:
    """The `[sheet]` settings, applied to frames that are typically `frame_interval_s` apart.

    `score_threshold` is the detector's.
    """

    def __init__(
        self, settings: SheetSettings, frame_interval_s: float, score_threshold: float, parameters: SheetParameters
    ) -> None:
        self.score_threshold = score_threshold
        self.is_time_lapse = frame_interval_s > settings.min_span_s > 0
        self._settings, self._parameters = settings, parameters
        self._min_frame_count = 1 if self.is_time_lapse else settings.min_frames
        self._min_span_s = 0.0 if self.is_time_lapse else settings.min_span_s

    def has_min_duration(self, track: Track) -> bool:
        """Whether `track` has been visible for long enough, and has rested or been detected throughout."""
        is_sharp = track.reference.appearance.sharpness >= self._parameters.min_sharpness
        # A blurred flier can match its own template once or twice.
        has_rested = track.max_stationary_frame_count >= (1 if is_sharp else _MIN_BLURRED_REST_FRAME_COUNT)
        return (
            track.frame_count >= self._min_frame_count
            and track.end_s - track.start_s >= self._min_span_s - 1e-3
            and (has_rested or track.detection_count >= self._min_frame_count or self.is_time_lapse)
        )

    def is_undersized(self, detection: Detection, shape: tuple[int, int]) -> bool:
        """Whether `detection` is under the size limit, in a `Frame.small` of `shape`."""
        if self._settings.min_area_mm2 is None:
            return detection.bounds.size < self._parameters.min_size_fraction * max(shape)
        mm_per_px = (self._settings.width_mm or NOMINAL_WIDTH_MM) / shape[1]
        return detection.appearance.area * mm_per_px**2 < self._settings.min_area_mm2

    def is_in_region(self, detection: Detection, shape: tuple[int, ...]) -> bool:
        """Whether the centre of `detection` is in the region of interest."""
        (left, top, right, bottom), (x, y) = self._settings.region or (0, 0, 1, 1), detection.bounds.centre
        return left <= x / shape[1] <= right and top <= y / shape[0] <= bottom

    def is_non_insect(self, track: Track, non_insect_probability: float, shape: tuple[int, int]) -> bool:
        """Combine `non_insect_probability` with behaviour: a mark neither arrives, moves nor leaves."""
        parameters = self._parameters
        if track.has_moved or track.has_arrived:
            is_certain = track.reference.score >= parameters.certain_score_factor * self.score_threshold
            return not is_certain and non_insect_probability > parameters.non_insect_probability
        is_present = track.state not in (TrackState.LOST, TrackState.ENDED)
        is_speck = track.reference.bounds.size < parameters.speck_size_fraction * max(shape)
        if is_present and is_speck and not self.is_time_lapse:
            return True
        if is_present and track.end_s - track.start_s >= parameters.all_night_s:
            return non_insect_probability > parameters.all_night_non_insect_probability
        return non_insect_probability > parameters.non_insect_probability
