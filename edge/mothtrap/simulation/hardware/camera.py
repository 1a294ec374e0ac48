"""A sheet camera that renders the simulated world in a worker process."""

import multiprocessing
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import NoReturn

from mothtrap.config import Config
from mothtrap.errors import MothtrapError
from mothtrap.frames import Frame
from mothtrap.simulation.hardware.world import World, has_fault, read_world_state
from mothtrap.simulation.night import NightPlan, SimulatedNight
from mothtrap.station.schedule import Schedule

_MOTHS_PER_HOUR = 2.5


def create_night_plan(config: Config, seed: int, night: date) -> NightPlan:
    """Plan stationary, mostly separate moths, so that a wrong count indicates a fault in the station."""
    window, camera = Schedule(config).get_lamp_window(night), config.camera
    hours = window.hours if window else 0.0
    plan = NightPlan(
        seed=seed * 1_000_000 + night.toordinal(),
        frame_count=max(round(hours * 3600 / camera.interval_s), 10),
        moth_count=round(hours * _MOTHS_PER_HOUR),
        mean_present_count=3,
        width_px=camera.width_px,
        height_px=camera.height_px,
        interval_s=camera.interval_s,
        touching_fraction=0,
        edge_fraction=0,
        walks_per_frame=0,
        fliers_per_frame=0,
        stain_count=0,
    )
    return replace(plan, start=window.start) if window else plan


class SimulatedCamera:
    """Renders the frame for the time in `directory`'s world.json, and fails when that has a camera fault."""

    def __init__(self, config: Config, directory: Path) -> None:
        self._config, self._directory, self._schedule = config, directory, Schedule(config)
        self._current: tuple[date | None, SimulatedNight] | None = None
        self._load_world()

    @contextmanager
    def capture(self, key: str, time: datetime) -> Iterator[Frame]:
        """Yield the current frame, labelled with `key` and `time`."""
        world = self._load_world()
        night = self._schedule.get_night(world.time) if self._schedule.is_lamp_scheduled(world.time) else None
        if self._current is None or self._current[0] != night:
            plan = create_night_plan(self._config, world.state.seed, self._schedule.get_night(world.time))
            self._current = night, SimulatedNight(plan if night else replace(plan, moth_count=0))
        plan = self._current[1].plan
        index = (world.time - plan.start) // timedelta(seconds=plan.interval_s)
        yield replace(self._current[1].render_frame(min(max(index, 0), plan.frame_count - 1)), key=key, time=time)

    def close(self) -> None:
        """Do nothing: there is no device."""

    def _load_world(self) -> World:
        state = read_world_state(self._directory)
        if has_fault(state, "camera unplugged"):
            raise MothtrapError("The simulated camera is unplugged.")
        if has_fault(state, "camera hangs"):
            hang_forever(self._directory)
        return World(self._config, self._directory, state)


def hang_forever(directory: Path) -> NoReturn:
    """Block this process, and leave a marker file so that simulated time can advance."""
    for old_marker in directory.glob(".hanging-*"):
        old_marker.unlink()
    (directory / f".hanging-{os.getpid()}").touch()
    while True:
        threading.Event().wait()


def is_hanging(directory: Path) -> bool:
    """Return whether a child process is in `hang_forever`."""
    return any((directory / f".hanging-{child.pid}").exists() for child in multiprocessing.active_children())
