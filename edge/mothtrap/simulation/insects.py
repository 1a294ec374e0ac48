"""Flying insects as ellipsoids: a body of three, and two or four flat wings that sweep and twist."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

type Range = tuple[float, float]
type Array = NDArray[np.float64]


class GroupRanges(NamedTuple):
    """The parameter ranges of an insect group. Wing dimensions are in body lengths."""

    wingbeat_hz: Range
    body_mm: Range
    speed_m_s: Range
    body_width: Range
    wing_length: Range
    wing_chord: Range
    wing_opacity: Range
    stroke_deg: Range
    stroke_plane_deg: Range
    body_pitch_deg: Range
    hind_lag: Range | None = None


# Wingbeats follow Byrne, Buchmann and Spangler 1988, and lengths Pohle-Fröhlich et al. 2025. Shapes are estimates.
GROUPS = {
    "honey bee": GroupRanges(
        (165, 250), (12, 16), (0.3, 4.0), (0.28, 0.36), (0.65, 0.80), (0.20, 0.28),
        (0.35, 0.8), (85, 130), (10, 45), (5, 35),
    ),
    "bumble bee": GroupRanges(
        (110, 156), (11, 20), (0.3, 4.0), (0.42, 0.56), (0.65, 0.85), (0.22, 0.32),
        (0.35, 0.8), (100, 135), (10, 45), (5, 35),
    ),
    "wasp": GroupRanges(
        (100, 160), (11, 20), (0.3, 3.0), (0.18, 0.27), (0.62, 0.80), (0.15, 0.22),
        (0.35, 0.8), (95, 130), (10, 45), (5, 30),
    ),
    "butterfly": GroupRanges(
        (6, 22), (15, 28), (0.7, 2.8), (0.12, 0.20), (1.10, 1.50), (0.60, 0.85),
        (0.85, 1.0), (100, 155), (70, 90), (0, 25), (0.0, 0.04),
    ),
    "dragonfly": GroupRanges(
        (19, 42), (30, 75), (0.5, 4.5), (0.07, 0.13), (0.58, 0.78), (0.13, 0.20),
        (0.35, 0.8), (55, 90), (45, 75), (0, 10), (0.15, 0.5),
    ),
    "moth": GroupRanges(
        (22, 65), (12, 30), (0.4, 3.0), (0.24, 0.36), (0.85, 1.15), (0.36, 0.52),
        (0.80, 1.0), (90, 130), (30, 70), (5, 35), (0.0, 0.04),
    ),
    "hoverfly": GroupRanges(
        (120, 210), (7, 16), (0.1, 3.0), (0.24, 0.36), (0.72, 0.92), (0.20, 0.28),
        (0.3, 0.7), (65, 110), (10, 40), (0, 15),
    ),
    "mosquito": GroupRanges(
        (300, 780), (4, 7), (0.2, 0.7), (0.13, 0.20), (0.58, 0.75), (0.13, 0.19),
        (0.4, 0.8), (38, 55), (5, 30), (15, 40),
    ),
}  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class Insect:
    """The shape, kinematics and contrast of one insect."""

    group: str
    wingbeat_hz: float
    body_mm: float
    speed_m_s: float
    body_width: float
    wing_length: float
    wing_chord: float
    wing_opacity: float
    stroke_deg: float
    """The peak-to-peak stroke amplitude."""
    stroke_plane_deg: float
    """0 sweeps the wings forwards and back, 90 up and down."""
    body_pitch_deg: float
    hind_lag: float | None
    """The hind wings' phase lag, in beats. None for a functionally two-winged insect."""
    stroke_middle_deg: float
    twist_deg: float
    skew: float
    """The timing asymmetry of upstroke and downstroke."""
    wingbeat_wander: float
    phase: float
    body_contrast: float
    """Log intensity against the background: negative is darker."""
    wing_contrast: float
    wing_fold: float = 0.0
    """The fraction by which a wing shortens in the upstroke, as those of birds and bats do."""


def sample_insect(group: str, rng: np.random.Generator) -> Insect:
    """Draw an insect from the ranges of `GROUPS[group]`."""
    traits = {
        name: None if limits is None else rng.uniform(*limits) for name, limits in GROUPS[group]._asdict().items()
    }
    contrast = rng.uniform(0.6, 1.4) * rng.choice([-1, 1], p=[0.6, 0.4])
    return Insect(
        group=group,
        **traits,  # type: ignore[arg-type]
        stroke_middle_deg=rng.uniform(0, 20),
        twist_deg=rng.uniform(10, 25) if group == "butterfly" else rng.uniform(30, 50),
        skew=rng.uniform(0, 0.25),
        wingbeat_wander=rng.uniform(0.003, 0.025),
        phase=rng.random(),
        body_contrast=contrast,
        wing_contrast=contrast * rng.uniform(0.7, 1.3) * rng.choice([-1, 1], p=[0.25, 0.75]),
    )


class Parts(NamedTuple):
    """Ellipsoids in millimetres, on axes that point forwards, left and up. Later parts occlude earlier ones."""

    centres: Array  # time, part, xyz
    axes: Array  # time, part, half-axis, xyz
    contrast: Array
    opacity: Array


def compute_pose(insect: Insect, t_s: Array) -> Parts:
    """Return the wings and body of `insect` at the times `t_s`."""
    wander = insect.wingbeat_wander / (2 * np.pi * 3) * np.sin(2 * np.pi * (3 * t_s + 7 * insect.phase))
    beat_rad = 2 * np.pi * (insect.wingbeat_hz * (t_s + wander) + insect.phase)
    pitch = np.radians(insect.body_pitch_deg)
    along, across = np.array([np.cos(pitch), 0, np.sin(pitch)]), np.array([-np.sin(pitch), 0, np.cos(pitch)])
    pairs = [(0.18, 0.0, 1.0)]
    if insect.hind_lag is not None:
        pairs = [(0.27, 0.0, 1.0), (0.27 - 0.7 * insect.wing_chord, insect.hind_lag, 0.85)]
    wings = [
        _compute_wing(insect, beat_rad - 2 * np.pi * lag, root * along, side, scale)
        for root, lag, scale in pairs
        for side in (1, -1)
    ]
    body = []
    for centre, half_length, width in ((-0.22, 0.28, 1.0), (0.18, 0.17, 1.0), (0.41, 0.09, 0.75)):
        radius = insect.body_width * width / 2
        axes = np.array([half_length * along, [0, radius, 0], radius * across])
        body.append((np.tile(centre * along, (len(t_s), 1)), np.tile(axes, (len(t_s), 1, 1))))
    centres, all_axes = (np.stack(values, axis=1) * insect.body_mm for values in zip(*wings, *body, strict=True))
    # The body oscillates in antiphase to the wings, with a larger amplitude at low frequencies.
    centres[:, :, 2] -= (min(400 / insect.wingbeat_hz**2, 0.2 * insect.body_mm) * np.sin(beat_rad))[:, None]
    contrast = np.repeat([insect.wing_contrast, insect.body_contrast], [len(wings), 3])
    return Parts(centres, all_axes, contrast, np.repeat([insect.wing_opacity, 1.0], [len(wings), 3]))


def _compute_wing(insect: Insect, beat_rad: Array, root: Array, side: int, scale: float) -> tuple[Array, Array]:
    beat_rad = beat_rad + insect.skew * np.sin(beat_rad)
    stroke = np.radians(insect.stroke_middle_deg + insect.stroke_deg / 2 * np.sin(beat_rad))[:, None]
    twist = np.radians(insect.twist_deg * np.tanh(2 * np.cos(beat_rad)))[:, None]
    plane = np.radians(insect.stroke_plane_deg)
    outwards = np.array([0, side, 0])
    upstroke, normal = np.array([-np.cos(plane), 0, np.sin(plane)]), np.array([np.sin(plane), 0, np.cos(plane)])
    span = np.cos(stroke) * outwards + np.sin(stroke) * upstroke
    sweep = np.cos(stroke) * upstroke - np.sin(stroke) * outwards
    chord = np.cos(twist) * normal + np.sin(twist) * sweep
    half_span = span * insect.wing_length * scale / 2
    half_span *= 1 - insect.wing_fold * np.maximum(np.cos(beat_rad), 0)[:, None]
    axes = np.stack([half_span, chord * insect.wing_chord / 2, np.zeros_like(span)], axis=1)
    return root + outwards * insect.body_width / 3 + half_span, axes
