"""Run the real station through the successive boots of a simulated season."""

from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from pathlib import Path

from msgspec.structs import replace

from mothtrap.config import Config
from mothtrap.errors import InputError
from mothtrap.simulation.hardware.host import SimulatedPi
from mothtrap.simulation.hardware.world import WORLD_FILE_NAME, World, read_world_state
from mothtrap.station.main_loop import run_station
from mothtrap.station.power.controller import PowerController
from mothtrap.station.schedule import Schedule

MIN_INTERVAL_S = 120.0
FRAME_SIZE_PX = (960, 540)


def create_simulation_config(config: Config) -> Config:
    """Return `config` with few, small frames, and a separate trap id so that simulated and real records never mix."""
    width_px, height_px = FRAME_SIZE_PX
    interval_s = max(config.camera.interval_s, MIN_INTERVAL_S)
    return replace(
        config,
        trap=replace(config.trap, id=f"{config.get_site().trap[:53]}-simulated"),
        camera=replace(config.camera, width_px=width_px, height_px=height_px, interval_s=interval_s),
        sheet=replace(config.sheet, empty_photo=None),
        events=replace(config.events, driver="simulated" if config.events.driver else None),
        broker=replace(config.broker, home_assistant=False),
    )


def open_world(
    config: Config, directory: Path, first_night: date, night_count: int, seed: int, has_faults: bool
) -> World:
    """Resume the simulation in `directory`, or create one. Raise `InputError` if it holds real records."""
    if (directory / WORLD_FILE_NAME).exists():
        return World(config, directory, read_world_state(directory))
    if (directory / "trap.db").exists():
        raise InputError(f"{directory} holds real records. Give the simulation a directory of its own with --out.")
    noon = datetime.combine(first_night, time(12), config.get_site().zone)
    start = min([noon, *(window.start for window in Schedule(config).get_windows(first_night))])
    return World.create(config, directory, start, noon + timedelta(days=night_count), seed, has_faults)


def run_season(world: World, should_stop: Callable[[], bool]) -> None:
    """Boot and run the station until the world ends or `should_stop` returns true."""
    while not (world.has_ended or should_stop()):
        host = SimulatedPi(world)
        try:
            PowerController(world.config.power, host).restore_system_time()  # as mothtrap-clock.service does
            run_station(world.config, host, world.directory, lambda: world.has_ended or should_stop())
        finally:
            world.save()
