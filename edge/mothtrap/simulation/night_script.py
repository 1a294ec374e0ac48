"""Generates the insect and camera poses of a simulated night. Lengths are fractions of the image width."""

import math
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

MIN_LENGTH, MAX_LENGTH = 0.04, 0.09
MAX_STEP = 400 / 3840
MIN_STAY_FRAMES = 8
MAX_FLUTTER_FRAMES = 8
MAX_CAMERA_SHIFT, MAX_CAMERA_ROTATION_RAD = 80 / 3840, 0.02


@dataclass(frozen=True, kw_only=True)
class NightPlan:
    """The parameters of a simulated night."""

    seed: int = 0
    frame_count: int = 900
    moth_count: int = 60
    mean_present_count: float = 10.0
    """The mean number of moths on the sheet at once."""
    width_px: int = 3840
    height_px: int = 2160
    interval_s: float = 2.0
    start: datetime = datetime(2026, 7, 14, 23, 0, tzinfo=timezone(timedelta(hours=2)))
    touching_fraction: float = 0.25
    edge_fraction: float = 0.25
    walks_per_frame: float = 0.015
    """The probability that a resting moth starts to walk. Small movements are twice as frequent."""
    fliers_per_frame: float = 0.03
    light_changes_per_frame: float = 0.01
    stain_count: int = 6
    pose_changes_per_frame: float = 0.0
    """The probability that a moth flutters for a few frames, opens or closes its wings, or turns on the spot."""
    jitter: float = 0.0
    """The standard deviation of the image displacement caused by wind."""
    camera_shift_count: int = 0
    """The number of lasting translations and rotations of the camera."""


class Pose(NamedTuple):
    """The position and posture of an insect."""

    x: float
    y: float
    rotation_rad: float
    spread_rad: float = 0.0
    """The opening angle of each wing."""
    is_fluttering: bool = False


@dataclass(eq=False)
class Insect:
    """A moth, or a flier near the lens, with its pose in each frame from `first_frame` on."""

    number: int
    sprite_index: int
    length: float
    first_frame: int
    is_flier: bool = False
    poses: list[Pose] = field(default_factory=list)


def generate_script(plan: NightPlan, sprite_count: int, random: np.random.Generator) -> list[list[Insect]]:
    """Return the insects in each frame, in drawing order."""
    height = plan.height_px / plan.width_px
    mean_stay = min(plan.mean_present_count * plan.frame_count / max(plan.moth_count, 1), plan.frame_count)
    latest = max(plan.frame_count - MIN_STAY_FRAMES, 0)
    arrivals = np.sort(random.uniform(-mean_stay / 2, latest, plan.moth_count).clip(0).astype(int))
    frames: list[list[Insect]] = []
    last_frames: dict[Insect, int] = {}
    remaining_steps: dict[Insect, int] = {}
    flutter_end_frames: dict[Insect, int] = {}
    for index in range(plan.frame_count):
        moths = [moth for moth in frames[-1] if not moth.is_flier and last_frames[moth] >= index] if frames else []
        for moth in moths:
            if not remaining_steps[moth] and random.random() < plan.walks_per_frame:
                remaining_steps[moth] = int(random.integers(1, 5))
            pose = moth.poses[-1]
            if remaining_steps[moth]:
                remaining_steps[moth] -= 1
                pose = _sample_step(moth, moths, height, random)
            elif random.random() < 2 * plan.walks_per_frame:
                x, y, rotation_rad = (pose[:3] + random.normal(0, (0.0015, 0.0015, 0.06))).tolist()
                pose = pose._replace(x=x, y=y, rotation_rad=rotation_rad)
            if plan.pose_changes_per_frame and random.random() < plan.pose_changes_per_frame:
                pose, flutter_end_frames[moth] = _change_pose(pose, index, random)
                remaining_steps[moth] += int(random.integers(3)) * (flutter_end_frames[moth] > index)
            if is_fluttering := index < flutter_end_frames.get(moth, 0):
                pose = pose._replace(rotation_rad=pose.rotation_rad + random.normal(0, 0.4))
            moth.poses.append(pose._replace(is_fluttering=is_fluttering))
        for number in np.flatnonzero(arrivals == index).tolist():
            moth = Insect(number, int(random.integers(sprite_count)), random.uniform(MIN_LENGTH, MAX_LENGTH), index)
            moth.poses.append(_sample_landing_pose(moth, moths, plan, height, random))
            last_frames[moth], remaining_steps[moth] = index + MIN_STAY_FRAMES + int(random.gamma(2, mean_stay / 2)), 0
            moths.append(moth)
        frames.append(moths)
    _add_fliers(frames, plan, sprite_count, random)
    return frames


def _add_fliers(frames: list[list[Insect]], plan: NightPlan, sprite_count: int, random: np.random.Generator) -> None:
    height = plan.height_px / plan.width_px
    for number in range(random.binomial(plan.frame_count, plan.fliers_per_frame)):
        first = int(random.integers(plan.frame_count))
        flier = Insect(
            plan.moth_count + number, int(random.integers(sprite_count)), random.uniform(0.12, 0.3), first, True
        )
        flier_pose = np.array([random.random(), random.random() * height, random.uniform(0, math.tau)])
        for insects in frames[first : first + int(random.integers(1, 7))]:
            flier_pose += random.normal(0, (0.05, 0.05, 0.5))
            flier.poses.append(Pose(*flier_pose.tolist()))
            insects.append(flier)


def generate_camera_poses(plan: NightPlan, random: np.random.Generator) -> NDArray[np.float64]:
    """Return the image's x and y displacement and its rotation about the centre, for each frame."""
    poses = np.zeros((plan.frame_count, 3))
    for first in np.sort(random.integers(plan.frame_count, size=plan.camera_shift_count)):
        poses[first:] = random.uniform(-1, 1, 3) * (MAX_CAMERA_SHIFT, MAX_CAMERA_SHIFT, MAX_CAMERA_ROTATION_RAD)
    return poses + random.normal(0, plan.jitter, poses.shape)


def _change_pose(pose: Pose, index: int, random: np.random.Generator) -> tuple[Pose, int]:
    """Return a random new pose, and the frame index at which fluttering ends."""
    match random.integers(3):
        case 0:
            return pose._replace(spread_rad=0.0 if pose.spread_rad else random.uniform(0.15, 0.6)), index
        case 1:
            return pose._replace(rotation_rad=random.uniform(0, math.tau)), index
    return pose, index + int(random.integers(MAX_FLUTTER_FRAMES)) + 1


def _is_free_position(moth: Insect, pose: Pose, others: list[Insect], height: float) -> bool:
    """Whether `pose` is in view and clear of the others' centres. Moths may still overlap."""
    return (0 <= pose.x <= 1 and 0 <= pose.y <= height) and all(
        math.dist(pose[:2], other.poses[-1][:2]) > 0.3 * (moth.length + other.length)
        for other in others
        if other is not moth
    )


def _sample_step(moth: Insect, others: list[Insect], height: float, random: np.random.Generator) -> Pose:
    x, y, rotation_rad, spread_rad, _ = moth.poses[-1]
    for attempt in range(20):
        heading, step = rotation_rad + random.normal(0, 0.6 + attempt / 5), random.uniform(0.1, 1) * MAX_STEP
        pose = Pose(x + step * math.sin(heading), y - step * math.cos(heading), heading, spread_rad)
        if _is_free_position(moth, pose, others, height):
            return pose
    return moth.poses[-1]


def _sample_landing_pose(
    moth: Insect, others: list[Insect], plan: NightPlan, height: float, random: np.random.Generator
) -> Pose:
    kind = random.random()
    for _ in range(50):
        x, y = random.uniform(0.04, 0.96), random.uniform(0.04, height - 0.04)
        if kind < plan.touching_fraction and others:
            other, bearing = others[random.integers(len(others))], random.uniform(0, math.tau)
            gap = random.uniform(0.3, 0.4) * (moth.length + other.length)
            x, y = other.poses[-1].x + gap * math.cos(bearing), other.poses[-1].y + gap * math.sin(bearing)
        elif kind > 1 - plan.edge_fraction:
            inset = random.uniform(0, 0.3) * moth.length
            x, y = ((inset, y), (1 - inset, y), (x, inset), (x, height - inset))[random.integers(4)]
        pose = Pose(x, y, random.uniform(0, math.tau))
        if _is_free_position(moth, pose, others, height):
            break
    return pose
