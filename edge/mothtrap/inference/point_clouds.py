"""Conversion of a segment's events to the inputs of PointNet++."""

from functools import cache
from math import log, sqrt
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from mothtrap.kernels.events import Events
from mothtrap.kernels.grouping import BallGroups, query_balls
from mothtrap.kernels.points import PointCloud, Points
from mothtrap.kernels.sampling import sample_farthest_points
from mothtrap.kernels.spacing import compute_mean_spacing
from mothtrap.kernels.stabilisation import stabilise_cloud
from mothtrap.records.flight import Flight

SEGMENT_US = 100_000
PIXELS_PER_US = 0.002
OUTLIER_NEIGHBOURS, OUTLIER_DEVIATIONS = 40, 6.0
MAX_EVENT_COUNT = 20_480
"""Larger segments are subsampled uniformly first, which bounds their cost."""
MAX_RADIUS = 3.0
"""The radius of a stabilised cloud, in units of its spread."""

_HALF_DEPTH = 0.08  # half of a stabilised cloud's extent in time
_CANDIDATES_PER_CENTRE = 4
_CUBIC_FIT_MIN_HZ = 70
_SCALES = (5, 400, 40), (0.2, 6, 3), (6, 90, 8)  # each measurement's minimum, maximum and bin count


class AbstractionLevel(Struct, frozen=True):
    """One set abstraction level: its centre count, and the neighbour count for each radius."""

    centres: int
    radii: tuple[float, ...]
    neighbours: tuple[int, ...]


class CloudSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Preprocessing settings, stored in a bundle's manifest."""

    min_event_count: int = field(default=150, name="least_events")
    point_count: int = field(default=4096, name="points")
    stabilise: bool = field(default=True, name="steady")
    """Remove the flight's translation, and use polarity and the measurements. If False, follow the paper."""
    first: AbstractionLevel = AbstractionLevel(128, (0.2, 0.42), (4, 8))
    second: AbstractionLevel = AbstractionLevel(24, (0.5, 1.0), (8, 16))


class FlightMeasurements(NamedTuple):
    """The tracker's measurements of a flight. None if not measured."""

    wingbeat_hz: float | None = None
    speed_m_s: float | None = None
    size_mm: float | None = None

    @classmethod
    def from_flight(cls, flight: Flight) -> "FlightMeasurements":
        """Return the measurements in `flight`."""
        return cls(flight.wingbeat_hz, flight.speed_m_s, flight.size_mm)


def convert_events(events: Events) -> PointCloud:
    """Return `events` as a cloud in pixels, with time in the paper's scale."""
    events = events[:: -(-len(events) // MAX_EVENT_COUNT)]
    xyz = np.empty((len(events), 3), np.float32)
    xyz[:, 0], xyz[:, 1], xyz[:, 2] = events["x"], events["y"], (events["t"] - events["t"].min()) * PIXELS_PER_US
    return PointCloud(xyz, (2 * (events["p"] > 0) - 1).astype(np.int8))


def remove_outliers(cloud: PointCloud) -> PointCloud:
    """Apply the paper's statistical outlier removal."""
    spacing = compute_mean_spacing(cloud.xyz, min(OUTLIER_NEIGHBOURS, len(cloud.xyz)))
    excess = spacing - spacing.sum() / len(spacing)
    limit = OUTLIER_DEVIATIONS * sqrt(excess @ excess / len(excess)) + 1e-4
    return cloud.take((excess <= limit).nonzero()[0])


def sample_cloud(cloud: PointCloud, settings: CloudSettings) -> PointCloud:
    """Return at most `settings.point_count` shuffled points. The paper's mode repeats points up to that count."""
    order, size = _get_permutation(settings.point_count), len(cloud.xyz)
    if size > settings.point_count:
        return cloud.take(sample_farthest_points(cloud.xyz, settings.point_count)[order])
    return cloud.take(order[order < size] if settings.stabilise else order % size)


@cache
def _get_permutation(size: int) -> NDArray[np.intp]:
    """Return a fixed permutation. NumPy guarantees that its legacy generator never changes."""
    return np.random.RandomState(0).permutation(size)


def normalise_cloud(cloud: PointCloud, settings: CloudSettings, wingbeat_hz: float | None) -> PointCloud:
    """Stabilise `cloud`, or in the paper's mode centre it and scale it into the unit sphere."""
    if settings.stabilise:
        return stabilise_cloud(cloud, 3 if (wingbeat_hz or 0) > _CUBIC_FIT_MIN_HZ else 2, MAX_RADIUS, _HALF_DEPTH)
    centred = cloud.xyz - cloud.xyz.mean(axis=0)
    return PointCloud(
        centred / max(np.linalg.norm(centred, axis=1).max(), np.float32(1e-9)), np.zeros_like(cloud.polarity)
    )


def build_cloud(events: Events, settings: CloudSettings, wingbeat_hz: float | None) -> PointCloud:
    """Convert, filter, sample and normalise the events of one segment."""
    return normalise_cloud(sample_cloud(remove_outliers(convert_events(events)), settings), settings, wingbeat_hz)


def build_network_inputs(
    cloud: PointCloud, measurements: FlightMeasurements, settings: CloudSettings
) -> dict[str, NDArray[Any]]:
    """Return the groups of both levels. Offsets are in radii. Level 2's centres are a prefix of level 1's."""
    first, second, size = settings.first, settings.second, len(cloud.xyz)
    # Centres are sampled from a random subset, because outliers would otherwise take many of them.
    candidates = cloud.xyz[: _CANDIDATES_PER_CENTRE * first.centres] if settings.stabilise else cloud.xyz
    centre_indices = sample_farthest_points(candidates, min(first.centres, size)).take(
        np.arange(first.centres), mode="wrap"
    )
    centres = cloud.xyz.take(centre_indices, axis=0)
    balls = query_balls(cloud.xyz, centre_indices, first.radii, first.neighbours, cloud.polarity)
    inputs: dict[str, NDArray[Any]] = {"centres": centres}
    if settings.stabilise:
        inputs |= {
            "contents": _describe_balls(balls, size, first),
            "measures": _encode_measurements(measurements, size, cloud.path_length),
        }
    inputs |= {f"points_{scale}": offsets for scale, offsets in enumerate(balls.offsets)}
    balls = query_balls(centres, np.arange(second.centres, dtype=np.int32), second.radii, second.neighbours)
    for scale, (members, offsets) in enumerate(zip(balls.members, balls.offsets, strict=True)):
        inputs |= {f"members_{scale}": members, f"offsets_{scale}": offsets[..., :3]}
    return inputs


def build_blank_inputs(settings: CloudSettings) -> dict[str, NDArray[Any]]:
    """Return placeholder inputs with the network's names, shapes and types."""
    return build_network_inputs(
        PointCloud(np.zeros((1, 3), np.float32), np.zeros(1, np.int8)), FlightMeasurements(), settings
    )


def _describe_balls(balls: BallGroups, point_count: int, level: AbstractionLevel) -> Points:
    """Each ball's density and net polarity. The wings' polarities cancel, which leaves the outline of the body."""
    density = np.sqrt(balls.counts / (point_count * np.square(level.radii)))
    net_polarity = balls.sums / np.sqrt(balls.counts * (1 + 0.02 * balls.counts))
    return np.concatenate([np.minimum(5 * density, 6) - 2, net_polarity / 2], axis=1, dtype=np.float32)


def _encode_measurements(measurements: FlightMeasurements, point_count: int, path_length: float) -> Points:
    """Encode each measurement as triangular weights over logarithmic bins, which survive int8; zeros if missing."""
    encoded: list[float] = []
    for value, (low, high, bin_count) in zip(measurements, _SCALES, strict=True):
        weights = [0.0] * bin_count
        if value:
            position = (bin_count - 1) * log(min(max(value, low), high) / low) / log(high / low)
            for bin_index in range(max(round(position) - 1, 0), min(round(position) + 2, bin_count)):
                weights[bin_index] = 1 - abs(position - bin_index) / 1.5
        encoded += weights
    ratios = point_count / 1000, (path_length + 1) / 15, (measurements.wingbeat_hz or 50) / 50
    return np.array(encoded + [min(max(log(ratio) / 2, -1), 1) for ratio in ratios], np.float32)
