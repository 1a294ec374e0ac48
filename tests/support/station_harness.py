"""The real station on simulated hardware, with scripted events."""

import json
import resource
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial

from mothtrap.records.status import Health
from mothtrap.simulation.hardware.host import SimulatedPi
from mothtrap.station.main_loop import run_station
from mothtrap.store import Store
from tests.support.scripted_camera import ScriptedCamera
from tests.support.station import make_config, make_world

DUSK = datetime(2027, 8, 1, 19, tzinfo=UTC)
"""21:00 local time. Tests count in minutes from here."""


def get_time_at(minutes):
    return DUSK + timedelta(minutes=minutes)


class PowerCutError(Exception):
    """Aborts the main loop before it can save its state."""


class StationHarness:
    """Runs a station with a one-hour lamp window and a frame every 30 s."""

    def __init__(self, directory, start_min=-3, **tables):
        tables = {"schedule": {"end": "22:00"}} | tables | {"camera": {"interval_s": 30} | tables.get("camera", {})}
        self.directory = directory
        self.world = make_world(directory, make_config(**tables), start=get_time_at(start_min), hours=24 * 9)
        self.has_network, self.temperature_c, self.free_bytes = True, 45.0, 1e10
        self.fail_writes, self.file_size_limits = lambda: False, resource.getrlimit(resource.RLIMIT_FSIZE)
        self.watchdog_minutes, self.power_actions, self.lamp_change_minutes = [], [], []
        """`lamp_change_minutes` has the minutes of on, off, on..., without flickers of less than a minute."""
        self.set_scene(moths=0)

    def set_scene(self, **scene):
        """Set moths, fault ("hang", "unplugged", None), blur_px, gain, or can_meter (opening cancels the gain)."""
        self._scene = getattr(self, "_scene", {"fault": None, "blur_px": 0, "gain": 1, "can_meter": False}) | scene
        (self.directory / "scene.json").write_text(json.dumps(self._scene))

    def run_until(self, until_min, script=None):
        """`script` maps minutes to a scene to show, or to a function to call."""
        steps = sorted((script or {}).items())

        def should_stop():
            while steps and self.world.time >= get_time_at(steps[0][0]):
                step = steps.pop(0)[1]
                step() if callable(step) else self.set_scene(**step)
            return self.world.time >= get_time_at(until_min)

        while not should_stop():
            self.power_actions.append(run_station(self.world.config, ScriptedPi(self), self.directory, should_stop))
        return self

    def run_until_power_cut(self, cut_min, off_min, script=None, *, rtc_survives=True):
        def cut_power():
            raise PowerCutError

        try:
            self.run_until(cut_min + 5, (script or {}) | {cut_min: cut_power})
        except PowerCutError:
            self.world.cut_power(60 * off_min, rtc_survives=rtc_survives)

    def query_store(self, method_name, *arguments, **options):
        with Store(self.directory, read_only=True) as store:
            return getattr(store, method_name)(*arguments, **options)

    def read_health(self):
        return self.query_store("get_status", Health, "meadow")

    def get_minutes(self, time=None):
        return round(((time or self.world.time) - DUSK) / timedelta(minutes=1))


class ScriptedPi(SimulatedPi):
    def __init__(self, harness):
        super().__init__(harness.world)
        self._harness = harness

    def has_network_time(self):
        return self._harness.has_network

    def read_temperature_c(self):
        return self._harness.temperature_c

    def get_free_bytes(self, directory):
        return self._harness.free_bytes

    def notify_systemd(self, message):
        if message == "WATCHDOG=1":
            self._harness.watchdog_minutes.append(self._harness.get_minutes())

    @contextmanager
    def _permit_writes(self):
        """Let the world be saved. Otherwise, while `fail_writes()` is true, RLIMIT_FSIZE makes every write fail."""
        soft_limit, hard_limit = self._harness.file_size_limits
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))
        yield
        if self._harness.fail_writes():
            resource.setrlimit(resource.RLIMIT_FSIZE, (0, hard_limit))

    def wait(self, connections, timeout_s):
        with self._permit_writes():
            super().wait(connections, timeout_s)

    def _set_pin(self, pin_name, level):
        with self._permit_writes():
            super()._set_pin(pin_name, level)
        changes, now = self._harness.lamp_change_minutes, self._harness.get_minutes()
        if self.world.is_lamp_on != len(changes) % 2:
            changes.pop() if changes[-1:] == [now] else changes.append(now)

    def get_camera_factory(self, config):
        return partial(ScriptedCamera, self.world.config, self.world.directory)
