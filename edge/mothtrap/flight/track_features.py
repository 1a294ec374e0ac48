"""The inputs of the track filter: a track's motion, its wingbeat and its surroundings."""

from math import log, log1p

from mothtrap.flight.clustering import AdaptiveClusterer
from mothtrap.flight.image_path import smooth_path
from mothtrap.flight.tracklet import Tracklet
from mothtrap.kernels.events import Sensor
from mothtrap.kernels.features import MOTION_FEATURES, describe_track

TRACK_FEATURES = (
    *MOTION_FEATURES,
    *("isolated_fraction", "clutter_fraction", "has_clutter", "log_noise", "log_time_step", "is_active"),
    *("has_wingbeat", "log_wingbeat", "log_evidence", "log_depth", "coherence", "shape_fraction", "log_flicker"),
)


def compute_track_features(
    tracklet: Tracklet, sensor: Sensor, clusterer: AdaptiveClusterer, time_step_us: int, is_active: bool
) -> tuple[float, ...]:
    """Return the values of `TRACK_FEATURES`. `is_active` says that the track has not ended yet."""
    samples, wingbeat = tracklet.isolated_samples, tracklet.estimate_wingbeat()
    return (
        *describe_track(samples, smooth_path(samples, 60), sensor),
        len(samples) / len(tracklet.samples),
        clusterer.compute_clutter_fraction(samples),
        clusterer.has_clutter,
        log(clusterer.kernel.noise_level + 0.05),
        log1p(time_step_us / 1000),
        is_active,
        wingbeat.hz is not None,
        log(wingbeat.hz / 50) if wingbeat.hz else 0,
        log1p(wingbeat.evidence),
        log1p(1000 * wingbeat.depth),
        wingbeat.coherence,
        wingbeat.shape_fraction,
        log1p(wingbeat.flicker_evidence),
    )
