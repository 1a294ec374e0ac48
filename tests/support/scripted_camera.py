"""The camera of `StationHarness`. It is a separate module, so that worker processes do not import the station."""

import json
from contextlib import contextmanager
from functools import cache

import cv2
import numpy as np

from mothtrap.errors import MothtrapError
from mothtrap.frames import Frame
from mothtrap.io.resize import downscale_for_detection
from mothtrap.simulation.hardware.camera import hang_forever
from mothtrap.simulation.hardware.world import World, read_world_state
from mothtrap.simulation.night_sprites import draw_moth, draw_sheet


@cache
def render_sheet(moths):
    random = np.random.default_rng(1)
    sheet = draw_sheet(random, 960, 540)
    for number in range(moths):
        rgba = cv2.resize(draw_moth(random).rgba, None, fx=0.35, fy=0.35, interpolation=cv2.INTER_AREA)
        np.copyto(
            sheet[200:, 200 + 250 * number :][: len(rgba), : rgba.shape[1]], rgba[..., :3], where=rgba[..., 3:] > 127
        )
    return sheet


class ScriptedCamera:
    def __init__(self, config, directory):
        self._config, self._directory = config, directory
        scene = self._read_scene()
        self._exposure = 1 / scene["gain"] if scene["can_meter"] else 1

    def _read_scene(self):
        return json.loads((self._directory / "scene.json").read_text())

    @contextmanager
    def capture(self, key, time):
        scene = self._read_scene()
        if scene["fault"] == "unplugged":
            raise MothtrapError("The camera is unplugged.")
        if scene["fault"] == "hang":
            hang_forever(self._directory)
        image = cv2.convertScaleAbs(render_sheet(scene["moths"]), alpha=scene["gain"] * self._exposure)
        if scene["blur_px"]:
            image = cv2.blur(image, (scene["blur_px"],) * 2)
        if not World(self._config, self._directory, read_world_state(self._directory)).is_lamp_on:
            image = image // 20
        yield Frame(key, time, downscale_for_detection(image), *image.shape[1::-1], lambda: image)

    def close(self):
        pass
