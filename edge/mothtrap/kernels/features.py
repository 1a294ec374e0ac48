"""The shape and motion statistics of a track."""

from mothtrap.kernels import _features
from mothtrap.kernels.clusters import Rows
from mothtrap.kernels.events import Sensor
from mothtrap.kernels.signals import Curve

MOTION_FEATURES = (
    *("log_sample_count", "visible_fraction", "log_size", "log_relative_size", "log_rate"),
    *("rate_deviation", "size_deviation", "log_rate_roughness", "log_lateral_fraction", "elongation", "log_residual"),
    *("log_speed", "speed_variation", "log_turn_rate", "log_acceleration"),
    *("log_extent", "log_straightness", "net_displacement", "descent", "edge_fraction", "neighbour_count"),
)


def describe_track(samples: Rows, path: Curve, sensor: Sensor) -> tuple[float, ...]:
    """Return the `MOTION_FEATURES` of isolated `samples`, whose smoothed positions and velocities are `path`."""
    if not len(samples) or not path.values.shape == path.slopes.shape == (len(samples), 2):
        raise ValueError(f"path must have shape ({len(samples)}, 2) and be non-empty, not {path.values.shape}")
    return _features.describe_track(samples, *path, *sensor)
