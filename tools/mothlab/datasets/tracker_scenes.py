"""Training scenes for the flight tracker: simulated objects and real insect-free recordings, combined at random.

Rendering is the slow step, so objects are rendered once and reused with other positions, times and densities.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from mothlab.datasets import event_clutter as clutter
from mothlab.datasets import point_insects as points
from mothlab.datasets.event_cameras import create_scatter_camera, sample_camera, sample_log_uniform
from mothlab.datasets.flight_paths import sample_path_flier
from mothtrap.errors import InputError
from mothtrap.events.recordings import open_recording
from mothtrap.flight.track_filter import TrackClass
from mothtrap.kernels.events import Events, Sensor, join_events, make_events
from mothtrap.kernels.signals import Array
from mothtrap.simulation.event_camera import EventCamera
from mothtrap.simulation.flights import Flier, merge_events, render_flier, sample_flier
from mothtrap.simulation.insects import GROUPS, sample_insect

_HD = Sensor(1280, 720)
_SENSORS = _HD, _HD, _HD, Sensor(640, 480), Sensor(346, 260), Sensor(320, 320), Sensor(160, 128)
_DURATION_S = 1.5
_MAX_RECORDING_EVENTS = 600_000
_MAX_OBJECT_EVENTS = 200_000


class SceneObject(NamedTuple):
    """The events of one object. A flier has a `path`: rows of time in microseconds, x, y and radius in pixels."""

    events: Events
    track_class: TrackClass
    path: Array = np.empty((0, 4))


class Scene(NamedTuple):
    """Time-ordered events. A track that lies on none of `fliers` has `background_class`."""

    events: Events
    sensor: Sensor
    fliers: list[SceneObject]
    background_class: TrackClass
    recording: str
    """The name of the real recording that the scene contains, if any."""


def _render_animal(flier: Flier, camera: EventCamera, rng: Generator, track_class: TrackClass) -> SceneObject:
    insect, position = flier.insect, camera.project(flier.path_mm)[0]
    radius = 5 + insect.body_mm * max(0.7, insect.wing_length) * camera.focal_px / flier.path_mm[:, 2]
    camera = create_scatter_camera(camera, rng) if rng.random() < 0.3 else camera
    return SceneObject(
        render_flier(flier, camera, rng), track_class, np.column_stack([flier.times_s * 1e6, position, radius])
    )


def _render_insect(camera: EventCamera, rng: Generator) -> SceneObject:
    insect, far_m = sample_insect(str(rng.choice(list(GROUPS))), rng), max(1.3, sample_log_uniform(0.6, 4, rng))
    if insect.wingbeat_hz > 20 and rng.random() < 0.15:
        insect = replace(insect, speed_m_s=sample_log_uniform(0.002, 0.2, rng))
    duration_s = rng.uniform(0.3, 1.2)
    flier = sample_flier(
        insect,
        camera,
        rng,
        middle_s=duration_s / 2,
        max_duration_s=duration_s,
        depth_m=(0.3 * far_m, far_m),
        tilt_deg=rng.uniform(-90, 90) * rng.integers(2),
    )
    return _render_animal(flier, camera, rng, TrackClass.INSECT)


def _render_vertebrate(camera: EventCamera, rng: Generator) -> SceneObject:
    animal = clutter.sample_vertebrate(rng)
    flier = sample_flier(
        animal, camera, rng, middle_s=0.4, max_duration_s=0.8, depth_m=(5, 25), tilt_deg=rng.uniform(-90, 0)
    )
    return _render_animal(flier, camera, rng, TrackClass.VERTEBRATE)


def _render_point_insect(camera: EventCamera, rng: Generator) -> SceneObject:
    insect = points.sample_point_insect(rng, 0.5, 1.0)
    t_s, style = insect.times_s - insect.times_s[0], rng.random()
    centre = insect.path_mm.mean(axis=0)
    speed_scale = sample_log_uniform(0.002, 1, rng) if insect.wingbeat_hz > 20 and rng.random() < 0.3 else 1
    turning = rng.normal(0, 25, 3) * np.sin(rng.uniform(3, 20) * t_s[:, None] + rng.uniform(0, 6, 3)) * rng.integers(2)
    path_mm = centre + speed_scale * (insect.path_mm - centre + turning)
    position = 1500 * path_mm[:, :2] / path_mm[:, 2:] + [640, 360]
    if style < 0.35 and insect.wingbeat_hz > 20:
        size_px = sample_log_uniform(2, 18, rng)
        events = points.render_point_blob(
            position,
            t_s,
            rng,
            hz=min(insect.wingbeat_hz, 2800 / size_px),
            size_px=size_px,
            wing_fraction=rng.uniform(0.2, 0.8),
        )
        radius = np.full(len(t_s), 5 + 2 * size_px)
    else:
        is_gliding = style > 0.88 and speed_scale == 1
        insect = replace(insect, path_mm=path_mm, wingbeat_hz=1e-6 if is_gliding else insect.wingbeat_hz, times_s=t_s)
        events, radius = points.render_point_insect(insect, rng), 5 + 1500 * insect.body_mm / path_mm[:, 2]
    return SceneObject(events, TrackClass.INSECT, np.column_stack([t_s * 1e6, position, radius]))


type _Renderer = Callable[[EventCamera, Generator], Events]

# Each kind's class, its relative number of objects, and its renderer.
_CLUTTER: dict[str, tuple[TrackClass, float, _Renderer]] = {
    "plant": (TrackClass.VEGETATION, 1, lambda camera, rng: clutter.render_plant(camera, _DURATION_S, rng)),
    "leaf": (TrackClass.VEGETATION, 3, lambda camera, rng: clutter.render_leaf(camera, _DURATION_S, rng)),
    "point leaf": (TrackClass.VEGETATION, 2, lambda _, rng: points.render_point_leaf(_DURATION_S, rng)),
    "point plants": (
        TrackClass.VEGETATION,
        1,
        lambda _, rng: join_events(points.render_point_plants(_DURATION_S, rng)),
    ),
    "rain": (TrackClass.RAIN, 1, lambda camera, rng: clutter.render_rain(camera, _DURATION_S, 15, rng)),
    "point rain": (TrackClass.RAIN, 0.5, lambda _, rng: join_events(points.render_point_rain(_DURATION_S, rng))),
    "lamp": (
        TrackClass.FLICKER,
        0.5,
        lambda camera, rng: clutter.render_lamp(camera, 0.8, float(rng.choice([100, 120])), rng),
    ),
    "point lamp": (TrackClass.FLICKER, 1, lambda _, rng: join_events(points.render_point_lamp(0.8, rng))),
    "light": (TrackClass.FLICKER, 1.5, lambda camera, rng: clutter.render_blinking_light(camera, 0.8, rng)),
    "object": (TrackClass.OTHER, 5, lambda camera, rng: clutter.render_rigid_object(camera, 1.2, rng)),
}


def render_objects(scale: float, paths: list[Array], seed: int) -> dict[str, list[SceneObject]]:
    """Render about 1,000 times `scale` objects, by kind. `paths` are measured flight paths, and may be empty."""

    def wrap_clutter(track_class: TrackClass, render: _Renderer) -> Callable[[EventCamera, Generator], SceneObject]:
        return lambda camera, rng: SceneObject(render(camera, rng), track_class)

    def render_on_path(camera: EventCamera, rng: Generator) -> SceneObject:
        flier = sample_path_flier(paths, rng, rng.uniform(0.9, 1.8), "mosquito" if rng.random() < 0.8 else "hoverfly")
        return _render_animal(flier, camera, rng, TrackClass.INSECT)

    kinds = {
        "insect": (22, _render_insect),
        "point insect": (14, _render_point_insect),
        "vertebrate": (2, _render_vertebrate),
        "measured path": (3 * bool(paths), render_on_path),
    } | {kind: (weight, wrap_clutter(track_class, render)) for kind, (track_class, weight, render) in _CLUTTER.items()}
    objects: dict[str, list[SceneObject]] = {}
    for kind_index, (kind, (weight, render)) in enumerate(kinds.items()):
        for index in range(int(np.ceil(20 * weight * scale))):
            rng = np.random.default_rng([seed, kind_index, index])
            item = render(replace(sample_camera(rng), kept=rng.uniform(0.5, 1)), rng)
            events = _thin_events(item.events, _MAX_OBJECT_EVENTS / max(len(item.events), 1), rng)
            objects.setdefault(kind, []).append(item._replace(events=merge_events([events])))
    return objects


def read_negatives(paths: Sequence[Path]) -> dict[str, tuple[Events, Sensor]]:
    """Return the start of each recording and its sensor, by path. Raise `InputError` if one has too few events."""
    recordings = {}
    for path in paths:
        recording, chunks, event_count = open_recording(path), [], 0
        for chunk in recording:
            chunks.append(chunk)
            if (event_count := event_count + len(chunk)) >= _MAX_RECORDING_EVENTS:
                break
        events = join_events(chunks)[:_MAX_RECORDING_EVENTS]
        if len(np.unique(events["t"][:: max(len(events) // 1000, 1)])) < 10:
            raise InputError(f"{path} has too few events to learn from")
        events = events.take(events["t"].argsort(kind="stable"))
        recordings[str(path)] = events, recording.sensor or Sensor(*(int(events[axis].max()) + 1 for axis in "xy"))
    return recordings


def compose_scene(
    objects: Mapping[str, Sequence[SceneObject]], recordings: Mapping[str, tuple[Events, Sensor]], rng: Generator
) -> Scene:
    """Return a swarm, or a few fliers with simulated clutter or with a transformed real recording."""

    def sample_objects(kind: str, count: int) -> list[SceneObject]:
        return [objects[kind][index] for index in rng.integers(len(objects[kind]), size=count)]

    style, sensor = rng.random(), _SENSORS[rng.integers(len(_SENSORS))]
    kind = str(rng.choice(["insect", "point insect", "vertebrate"], p=[0.56, 0.38, 0.06]))
    fliers, parts, background_class, name = sample_objects(kind, int(rng.integers(4))), [], TrackClass.OTHER, ""
    if style < 0.08 and "measured path" in objects:
        sensor, fliers = _HD, sample_objects("measured path", int(rng.integers(4, 14)))
    elif style < 0.26:
        sensor = _HD if rng.random() < 0.7 else sensor
        fliers = sample_objects(kind, int(rng.integers(2, 4 + sensor.width // 70)))
    elif style < 0.56 and recordings:
        name = str(rng.choice(list(recordings)))
        events, sensor = _transform_recording(*recordings[name], rng)
        parts = [events]
    else:
        weights = np.array([weight for _, weight, _ in _CLUTTER.values()]) ** 0.5
        items = sample_objects(str(rng.choice(list(_CLUTTER), p=weights / weights.sum())), int(rng.integers(1, 4)))
        parts, background_class = [_place_object(item, sensor, rng).events for item in items], items[0].track_class
    fliers = [_place_object(item, sensor, rng) for item in fliers]
    parts += [item.events for item in fliers]
    if rng.random() < (0.3 if name else 0.8):
        end_s = max(int(part["t"].max(initial=0)) for part in parts) / 1e6
        noise_hz = 0.01 * (150 if rng.random() < 0.1 else 15) ** rng.random()
        parts.append(EventCamera(sensor=sensor, noise_hz=noise_hz, hot_pixels=0).generate_noise(end_s, rng))
    events = merge_events(parts)
    if rng.random() < 0.12:
        events["t"] -= events["t"] % rng.choice([500, 1000, 1000, 2000, 3000, 10_000])
    return Scene(events, sensor, fliers, background_class, name)


def compose_hover_scene(rng: Generator) -> Scene:
    """Return one slow or hovering insect that stays for seconds, so that duration alone does not indicate clutter."""
    hz, size_scale = sample_log_uniform(20, 700, rng), rng.uniform(50, 250)
    body_mm, duration_s = size_scale / hz**0.42, rng.uniform(0.8, 3.5)
    velocity = rng.normal(0, sample_log_uniform(1e-4, 0.25, rng) / duration_s**0.5, 3) * [1, 0.5, 0.2]
    insect = points.create_straight_flight(
        [0, 0, 1000] - 500 * duration_s * velocity,
        velocity,
        0,
        duration_s,
        wingbeat_hz=hz,
        body_mm=body_mm,
        wing_mm=body_mm * rng.uniform(0.6, 1),
        events_per_s=body_mm**1.3 * sample_log_uniform(200, 1200, rng),
        roll=rng.uniform(0, np.pi),
        random_polarity=rng.random() < 0.3,
    )
    position = 1500 * insect.path_mm[:, :2] / insect.path_mm[:, 2:] + [640, 360]
    path = np.column_stack([insect.times_s * 1e6, position, np.full(len(position), 5 + 1.5 * body_mm)])
    flier = SceneObject(points.render_point_insect(insect, rng), TrackClass.INSECT, path)
    noise = points.generate_uniform_noise(duration_s, 60_000 * rng.random() ** 2, rng)
    return Scene(merge_events([flier.events, noise]), _HD, [flier], TrackClass.OTHER, "")


def _thin_events(events: Events, fraction: float, rng: Generator) -> Events:
    return events.compress(rng.random(len(events), np.float32) < fraction)


def _place_object(item: SceneObject, sensor: Sensor, rng: Generator) -> SceneObject:
    """Thin, mirror, scale and shift `item`. A flier may also be rotated, or cut to a short excerpt."""
    events, path = _thin_events(item.events, min(1, sample_log_uniform(0.2, 2, rng)), rng), item.path
    if len(path) and rng.random() < 0.2:
        half_us = sample_log_uniform(25e3, 100e3, rng)
        events, path = (
            events[abs(events["t"] - path[:, 0].mean()) < half_us],
            path[abs(path[:, 0] - path[:, 0].mean()) < half_us],
        )
    if not len(events):
        return item._replace(events=events)
    scale = rng.uniform(min(1, 1.5 * sensor.height / _HD.height), 1)
    angle = rng.uniform(0, 2 * np.pi) if item.track_class != TrackClass.RAIN and rng.random() < 0.3 else 0
    matrix = (
        scale * np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]) * [rng.choice([-1, 1]), 1]
    )
    xy = np.column_stack([events["x"], events["y"]]) @ matrix
    offset = rng.uniform(0.3, 0.7, 2) * sensor - xy.mean(axis=0)
    delay_us = rng.integers(300_000) + (max(600_000 - path[:, 0].mean(), -path[0, 0]) if len(path) else 0)
    if len(path):
        path = np.column_stack([path[:, 0] + delay_us, path[:, 1:3] @ matrix + offset, scale * path[:, 3] + 2])
    polarity = rng.integers(2, size=len(events)) if rng.random() < 0.15 else events["p"]
    return SceneObject(
        _clip_events(xy + offset + 0.5, polarity, events["t"] + delay_us, sensor), item.track_class, path
    )


def _transform_recording(events: Events, sensor: Sensor, rng: Generator) -> tuple[Events, Sensor]:
    """Rescale a recording in space, time and density, mirror it, and possibly move it onto a larger sensor."""
    t_us = (events["t"] - events["t"][0]).astype(float)
    if rng.random() < 0.7:
        steps = np.diff(t_us)
        t_us += rng.random(len(t_us)) * steps[steps > 0].min()
        t_us *= max(sample_log_uniform(0.25, 2.5, rng), rng.uniform(60e3, 500e3) / t_us[-1])
    kept = np.flatnonzero(rng.random(len(t_us)) < min(1, 250_000 / len(t_us)) * sample_log_uniform(0.3, 2, rng))
    scale = sample_log_uniform(0.35, min(3.0, 1.5 * _HD.height / sensor.height), rng) if rng.random() < 0.7 else 1
    xy = np.column_stack([events["x"][kept], events["y"][kept]]) + rng.random((len(kept), 2)) - np.array(sensor) / 2
    order = slice(None, None, int(rng.choice([1, -1])))
    size = Sensor(*(int(scale * side) for side in list(sensor)[order])) if rng.random() < 0.5 else _HD
    xy = xy[:, order] * rng.choice([-scale, scale], 2) + np.array(size) / 2
    return _clip_events(xy, events["p"][kept], t_us[kept], size), size


def _clip_events(xy: Array, polarity: np.ndarray, t_us: np.ndarray, sensor: Sensor) -> Events:
    x, y = xy.T
    inside = np.flatnonzero((x >= 0) & (x < sensor.width) & (y >= 0) & (y < sensor.height))
    return make_events(x[inside], y[inside], polarity[inside], t_us[inside])
