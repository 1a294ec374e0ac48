"""Renders a seeded night on the sheet, with ground truth."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import simplejpeg
from numpy.typing import NDArray

from mothtrap.frames import DETECTION_WIDTH_PX, Box, Frame, Image
from mothtrap.simulation.night_script import Insect, NightPlan, Pose, generate_camera_poses, generate_script
from mothtrap.simulation.night_sprites import Sprite, draw_moth, draw_sheet, spread_wings

__all__ = ["NightPlan", "SimulatedNight", "TrueMoth"]

_WINGBEAT_RAD = (0.1, 0.3, 0.5, 0.7, 0.9)


class TrueMoth(NamedTuple):
    """The ground truth for one moth in one frame."""

    individual: int
    box: Box
    taxon: str


class _Layer(NamedTuple):
    """A rendered insect: the pixels behind it are multiplied by `shade` / 255, and `colour` is added."""

    pose: Pose
    area: Box
    shade: Image
    colour: Image
    box: Box


class SimulatedNight:
    """Moths land, rest, fidget, walk and touch, among fliers, stains and changes of light.

    The moths and the sheet are synthetic, unless `sprites` and `sheet` supply real ones.
    """

    def __init__(self, plan: NightPlan, sprites: Sequence[Sprite] | None = None, sheet: Image | None = None) -> None:
        self.plan = plan
        random = np.random.default_rng(plan.seed)
        self._sprites = sprites or [draw_moth(random) for _ in range(min(max(plan.moth_count, 1), 40))]
        self._script = generate_script(plan, len(self._sprites), random)
        changes = np.cumsum(random.random(plan.frame_count) < plan.light_changes_per_frame)
        lights = random.uniform(0.65, 1.12, (plan.frame_count + 1, 1)) * random.uniform(
            0.92, 1.08, (plan.frame_count + 1, 3)
        )
        self._gains = lights[changes]
        size = (plan.width_px, plan.height_px)
        sheet = draw_sheet(random, *size) if sheet is None else sheet
        self._sheet = np.asarray(cv2.resize(sheet, size, interpolation=cv2.INTER_AREA), np.uint8)
        for _ in range(plan.stain_count):
            _draw_stain(self._sheet, random)
        self._camera = generate_camera_poses(plan, random)
        self._layers: dict[Insect, _Layer] = {}

    def get_time(self, index: int) -> datetime:
        """Return the timestamp of frame `index`."""
        return self.plan.start + timedelta(seconds=index * self.plan.interval_s)

    def get_file_name(self, index: int) -> str:
        """Return the file name that Motion would give frame `index`."""
        return f"01-{self.get_time(index):%Y%m%d%H%M%S}-00.jpg"

    def get_truth(self, index: int) -> list[TrueMoth]:
        """Return the moths in frame `index`. Fliers are excluded, so that counting one is an error."""
        layers = self._render_layers(index).items()
        return [
            TrueMoth(a.number, layer.box, self._sprites[a.sprite_index].taxon) for a, layer in layers if not a.is_flier
        ]

    def render_image(self, index: int) -> Image:
        """Render frame `index` at full resolution."""
        image = self._sheet.copy()
        if self._camera[index].any():
            size = image.shape[1::-1]
            cv2.warpAffine(
                self._sheet, self._get_camera_transform(index, size[0]), size, image, borderMode=cv2.BORDER_REPLICATE
            )
        for layer in self._render_layers(index).values():
            x, y, width, height = layer.area
            behind = image[y : y + height, x : x + width]
            behind[:] = cv2.add(cv2.multiply(behind, layer.shade, scale=1 / 255), layer.colour)
        # A blinking midge makes consecutive frames differ: Motion saves no unchanged frame.
        midge_px = self.plan.width_px // 240 * (index % 2)
        image[8 * midge_px : 9 * midge_px, 8 * midge_px : 9 * midge_px] //= 2
        return np.asarray(cv2.transform(image, np.diag(self._gains[index])), np.uint8)

    def render_frame(self, index: int) -> Frame:
        """Render frame `index` as pipeline input."""
        image = self.render_image(index)
        height, width = image.shape[:2]
        size = (DETECTION_WIDTH_PX, round(DETECTION_WIDTH_PX * height / width))
        small = np.asarray(cv2.resize(image, size, interpolation=cv2.INTER_AREA), np.uint8)
        return Frame(self.get_file_name(index), self.get_time(index), small, width, height, lambda: image)

    def save_photos(self, directory: Path) -> Iterator[Path]:
        """Write each frame to `directory` as a JPEG, and yield its path. Repeated frames are hard links."""
        directory.mkdir(parents=True, exist_ok=True)
        states: deque[object] = deque([None, None], maxlen=2)
        for index in range(self.plan.frame_count):
            path = directory / self.get_file_name(index)
            poses = [(insect, insect.poses[index - insect.first_frame]) for insect in self._script[index]]
            state = (self._gains[index].tolist(), self._camera[index].tolist(), poses)
            if state == states[0]:
                path.hardlink_to(directory / self.get_file_name(index - 2))
            else:
                path.write_bytes(
                    simplejpeg.encode_jpeg(self.render_image(index), 90, colorsubsampling="420", fastdct=True)
                )
            states.append(state)
            yield path

    def _get_camera_transform(self, index: int, width: float) -> NDArray[np.float64]:
        """Return the affine transform from the sheet to frame `index`, scaled to `width`."""
        x, y, rotation_rad = self._camera[index]
        centre = (width / 2, width / 2 * self.plan.height_px / self.plan.width_px)
        matrix = np.asarray(cv2.getRotationMatrix2D(centre, -math.degrees(rotation_rad), 1), np.float64)
        matrix[:, 2] += (x * width, y * width)
        return matrix

    def _render_layers(self, index: int) -> dict[Insect, _Layer]:
        layers, view = {}, self._get_camera_transform(index, 1)
        for insect in self._script[index]:
            pose, layer = insect.poses[index - insect.first_frame], self._layers.get(insect)
            x, y = (view @ (pose.x, pose.y, 1)).tolist()
            pose = pose._replace(x=x, y=y, rotation_rad=pose.rotation_rad + self._camera[index, 2])
            layer = layer if layer and layer.pose == pose else self._render_layer(insect, pose)
            if layer:
                layers[insect] = layer
        self._layers = layers
        return layers

    def _render_layer(self, insect: Insect, pose: Pose) -> _Layer | None:
        """Render one insect. Return None if it lies outside the image."""
        scale_px = self.plan.width_px
        length_px, centre_x, centre_y = insect.length * scale_px, pose.x * scale_px, pose.y * scale_px
        radius_px = length_px * (1.1 if pose.spread_rad or pose.is_fluttering else 0.8)
        left, top = max(int(centre_x - radius_px), 0), max(int(centre_y - radius_px), 0)
        width = min(int(centre_x + radius_px), scale_px) - left
        height = min(int(centre_y + radius_px), self.plan.height_px) - top
        if width <= 0 or height <= 0:
            return None
        rgba = cv2.cvtColor(self._sprites[insect.sprite_index].rgba, cv2.COLOR_RGBA2mRGBA)
        scale = length_px / max(rgba.shape[:2])
        if insect.is_flier:  # out of focus
            margin = max(rgba.shape) // 8
            rgba = cv2.copyMakeBorder(rgba, margin, margin, margin, margin, cv2.BORDER_CONSTANT)
            rgba = cv2.blur(cv2.blur(rgba, (max(rgba.shape) // 14,) * 2), (max(rgba.shape) // 14,) * 2)
        rgba = cv2.resize(
            rgba, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
        )
        if pose.is_fluttering:
            rgba = cv2.blur(spread_wings(np.asarray(rgba, np.uint8), _WINGBEAT_RAD), (int(length_px / 12) + 1,) * 2)
        elif pose.spread_rad:
            rgba = spread_wings(np.asarray(rgba, np.uint8), [pose.spread_rad])
        centre = (rgba.shape[1] / 2, rgba.shape[0] / 2)
        matrix = cv2.getRotationMatrix2D(centre, -math.degrees(pose.rotation_rad), 1)
        matrix[:, 2] += (centre_x - left - centre[0], centre_y - top - centre[1])
        posed = np.asarray(cv2.warpAffine(rgba, matrix, (width, height)), np.uint8)
        alpha = posed[..., 3].copy()
        x, y, box_width, box_height = cv2.boundingRect((alpha > 127).view(np.uint8))
        if not (box_width or insect.is_flier):
            return None
        shadow = cv2.blur(alpha, (max(round(0.004 * scale_px), 1),) * 2) * np.float32(0.25 / 255)
        shade = cv2.merge([((255 - alpha) * (1 - shadow)).astype(np.uint8)] * 3)
        # The insect is lit as the sheet under it is.
        light = self._sheet[top : top + height : 8, left : left + width : 8].mean() / 225
        colour = cv2.convertScaleAbs(posed[..., :3], alpha=light)
        area, box = Box(left, top, width, height), Box(left + x, top + y, box_width, box_height)
        return _Layer(pose, area, np.asarray(shade, np.uint8), np.asarray(colour, np.uint8), box)


def _draw_stain(sheet: Image, random: np.random.Generator) -> None:
    """Draw a brown stain of 4 to 25 mm, with a blurred, irregular edge."""
    height, width = sheet.shape[:2]
    side = max(min(round(random.uniform(0.025, 0.16) * width), height), 2)
    left, top = random.integers(width - side + 1), random.integers(height - side + 1)
    steps = np.linspace(-2, 2, side, dtype=np.float32)
    uneven = cv2.resize(
        random.uniform(0.85, 1.3, (5, 5)).astype(np.float32), (side, side), interpolation=cv2.INTER_CUBIC
    )
    depth: NDArray[np.float32] = np.exp(-((np.hypot(steps, steps[:, None]) * uneven) ** random.uniform(2, 4)))
    patch = sheet[top : top + side, left : left + side]
    patch[:] = patch * (1 - depth[..., None] * random.uniform(0.08, 0.3) * np.array([0.7, 0.9, 1.2]))
