"""A trap's remote channel without cameras: a real store, uplink and broker, and a clock that tests set."""

from dataclasses import replace

import msgspec

from mothtrap.inference.bundle import get_shipped_bundle_path, read_bundle, write_bundle
from mothtrap.simulation.hardware.host import SimulatedPi
from mothtrap.station.remote.channel import RemoteChannel
from mothtrap.station.remote.model_updates import ModelRegistry
from mothtrap.station.remote.settings import apply_remote_settings
from mothtrap.station.remote.state import StateFile
from mothtrap.store import Store
from mothtrap.uplink import Uplink
from tests.support.mosquitto import wait_until
from tests.support.records import get_dusk
from tests.support.station import make_config, make_world

SHIPPED = get_shipped_bundle_path("moths")


def write_renamed_bundle(directory, name):
    shipped = read_bundle(SHIPPED)
    write_bundle(replace(shipped, manifest=msgspec.structs.replace(shipped.manifest, name=name)), directory)
    return directory


class RemoteTrap:
    """Also serves as the channel's clock. `tables` override the configuration file."""

    trusted = True

    def __init__(self, directory, **tables):
        self.directory, self.file_config = directory, make_config(**tables)
        self.host, self.time = SimulatedPi(make_world(directory)), get_dusk()
        self.is_night_open = False
        self.start()

    def now(self):
        return self.time

    def start(self):
        self.config = apply_remote_settings(self.file_config, self.directory, is_station_start=True)
        self.store, self.models = Store(self.directory), ModelRegistry(self.config, self.directory)
        self.uplink = Uplink(self.store, self.config.broker, "meadow")
        self.channel = RemoteChannel(self.file_config, self.store, self.models, self.uplink, self.host, self)

    def stop(self):
        self.uplink.close(timeout_s=0)
        self.store.close()

    def restart(self):
        self.stop()
        self.start()

    def run_iteration(self):
        self.uplink.poll(0.02)
        self.channel.poll()
        if not self.is_night_open:
            self.channel.run_idle_step()
        if self.channel.needs_restart:
            self.restart()

    def run_until(self, condition):
        return wait_until(condition, self.run_iteration)

    @property
    def state(self):
        return StateFile(self.directory).state

    def wait_for_results(self, count=1):
        """Return the state and detail of the finished requests, once `count` of them have been reported."""
        self.run_until(lambda: sum(result.state != "pending" for result in self.state.reported.results) >= count)
        return [(result.state, result.detail) for result in self.state.finished]
