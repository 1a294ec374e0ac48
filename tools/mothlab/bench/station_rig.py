"""Simulated hardware with negligible CPU cost, for measuring the station's own."""

import dataclasses
import mmap
import time as real_time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import cache
from multiprocessing.connection import Connection
from pathlib import Path
from typing import override

import cv2
import numpy as np

from mothtrap.cameras.picamera import YuvConverter
from mothtrap.cameras.protocols import Camera
from mothtrap.config import Config, parse_config
from mothtrap.config.template import render_config_template
from mothtrap.frames import Frame
from mothtrap.hardware.host import wait_for_readable
from mothtrap.simulation.hardware.host import SimulatedPi
from mothtrap.simulation.hardware.world import World
from mothtrap.simulation.night import NightPlan, SimulatedNight

DUSK = datetime(2027, 8, 1, 21, tzinfo=UTC)
_STRIDE_PX = 512
DEFAULT_NOISE_SD = 1.0
"""In grey levels, on the downscaled frame. The frames of Bjerge et al. have 0.7."""


def create_bench_config(interval_s: float = 2) -> Config:
    """Return the reference build's configuration, with lamps from 21:00 to 05:00."""
    text = render_config_template("bench", 51.5, 0, "UTC").replace("# interval_s = 2 ", f"interval_s = {interval_s} ")
    text = text.replace('start = "sunset"', 'start = "21:00"').replace('end = "sunrise"', 'end = "05:00"')
    return parse_config(text, Path())


class BenchPi(SimulatedPi):
    """A host with a fixed camera. Each wait sleeps for `pause_s` of real time, so that the broker keeps up."""

    def __init__(
        self, config: Config, directory: Path, start: datetime, camera: Callable[[], Camera], pause_s: float = 0.0
    ) -> None:
        directory.mkdir()
        super().__init__(World.create(config, directory, start, start + timedelta(hours=12), 0, False))
        self._camera, self._pause_s = camera, pause_s

    @override
    def has_network_time(self) -> bool:
        return True

    @override
    def get_camera_factory(self, config: Config) -> Callable[[], Camera]:
        return self._camera

    @override
    def wait(self, connections: Sequence[Connection], timeout_s: float) -> None:
        if connections:
            wait_for_readable(connections, None)
        else:
            self.world.state.time_s += timeout_s
            if self._pause_s:
                real_time.sleep(self._pause_s)


@cache
def create_stationary_night() -> SimulatedNight:
    """Return a night so short that all ten moths are present from the first frame."""
    return SimulatedNight(NightPlan(frame_count=8, moth_count=10, touching_fraction=0, fliers_per_frame=0))


class StationaryCamera:
    """Yields padded YUV420 buffers with noise, like the ISP. Logs its CPU time and RSS at `sample_frames`."""

    def __init__(
        self, log: Path | None = None, sample_frames: Sequence[int] = (), noise: float = DEFAULT_NOISE_SD
    ) -> None:
        self._log, self._sample_frames, self._frame_count = log, sample_frames, 0
        self._frame = create_stationary_night().render_frame(0)
        self._converter = YuvConverter(self._frame.small.shape[1])
        small = np.pad(self._frame.small, ((0, 0), (0, _STRIDE_PX - self._frame.small.shape[1]), (0, 0)))
        errors = np.random.default_rng(0).normal(0, noise, (7, *small.shape))
        noisy = (small + errors).round().clip(0, 255).astype(np.uint8)
        self._buffers = [np.asarray(cv2.cvtColor(image, cv2.COLOR_RGB2YUV_I420), np.uint8) for image in noisy]

    @contextmanager
    def capture(self, key: str, time: datetime) -> Iterator[Frame]:
        """Yield the next frame."""
        if self._log and self._frame_count in self._sample_frames:
            with self._log.open("a") as log:
                pages = int(Path("/proc/self/statm").read_text().split()[1])
                print(real_time.process_time(), pages * mmap.PAGESIZE / 1e6, file=log)
        self._frame_count += 1
        small = self._converter.convert(self._buffers[self._frame_count % len(self._buffers)])
        yield Frame(key, time, small, self._frame.width_px, self._frame.height_px, self._frame.full)

    def close(self) -> None:
        """Do nothing: there is no device."""


class RenderedNightCamera:
    """A night of 100 moths in 4K, with a frame every two minutes. Sprites come from real images if `data` is set."""

    def __init__(self, data: Path | None) -> None:
        from mothlab.bench.real_sprites import load_real_sheet, load_real_sprites

        plan = NightPlan(
            frame_count=240, moth_count=100, mean_present_count=8, interval_s=120, walks_per_frame=0, fliers_per_frame=0
        )
        self._night = (
            SimulatedNight(plan, load_real_sprites(data, 0, 100), load_real_sheet(data, 0))
            if data
            else SimulatedNight(plan)
        )

    @contextmanager
    def capture(self, key: str, time: datetime) -> Iterator[Frame]:
        """Yield the next frame."""
        index = min((time - DUSK) // timedelta(minutes=2), self._night.plan.frame_count - 1)
        yield dataclasses.replace(self._night.render_frame(index), key=key, time=time)

    def close(self) -> None:
        """Do nothing: there is no device."""
