"""Stand-ins for Prophesee's two drivers, modelled on their source code. Both replay an event array."""

import os
from types import SimpleNamespace

import numpy as np

from mothtrap.simulation.raw_files import encode_evt3

IMX636_BIASES = {"bias_diff_on": (-85, 140), "bias_diff_off": (-35, 190), "bias_fo": (-35, 55), "bias_refr": (-20, 235)}


class HalDevice:
    """OpenEB's Device: facilities may be None, raw buffers are opaque, and events come by callback during `decode`."""

    def __init__(self, serial, events, log, has_filters=True):
        self.serial, self.log, self.has_filters = serial, log, has_filters
        self.buffers = np.array_split(events, len(events) // 300 + 1)
        self.biases, self.switches, self.rate = {}, {"antiflicker": True, "trail": True}, None
        self.is_running = self.is_unplugged = False

    def _create_filter(self, name, **more):
        return SimpleNamespace(enable=lambda on: self.switches.update({name: on}), **more) if self.has_filters else None

    def _set_bias(self, name, value):
        low, high = IMX636_BIASES[name]
        if not low <= value <= high:
            raise RuntimeError("Invalid value for bias")
        self.biases[name] = value
        return True

    def _set_mode(self, mode):
        self.log.append((self.serial, mode))
        return not self.is_running

    def _set_running(self, is_running):
        self.is_running = is_running
        self.log.append((self.serial, "start" if is_running else "stop"))

    def get_i_geometry(self):
        return SimpleNamespace(get_width=lambda: 1280, get_height=lambda: 720)

    def get_i_ll_biases(self):
        return SimpleNamespace(set=self._set_bias)

    def get_i_erc_module(self):
        return self._create_filter("erc", set_cd_event_rate=lambda rate: setattr(self, "rate", rate))

    def get_i_antiflicker_module(self):
        return self._create_filter("antiflicker")

    def get_i_event_trail_filter_module(self):
        return self._create_filter("trail")

    def get_i_camera_synchronization(self):
        return SimpleNamespace(
            set_mode_master=lambda: self._set_mode("master"), set_mode_slave=lambda: self._set_mode("slave")
        )

    def get_i_event_cd_decoder(self):
        return SimpleNamespace(add_event_buffer_callback=lambda callback: setattr(self, "callback", callback))

    def get_i_events_stream_decoder(self):
        return SimpleNamespace(decode=lambda buffer: self.callback(buffer.hidden.copy()))

    def get_i_events_stream(self):
        return SimpleNamespace(
            start=lambda: self._set_running(True),
            stop=lambda: self._set_running(False),
            poll_buffer=lambda: -1 if self.is_unplugged or not self.is_running else int(bool(self.buffers)),
            get_latest_raw_data=lambda: SimpleNamespace(hidden=self.buffers.pop(0)),
        )


def create_metavision_hal(*devices):
    def open_device(serial):
        assert 0 < int(os.environ["MV_PSEE_PLUGIN_DATA_TRANSFER_BUFFER_POOL_BYTE_SIZE"]) <= 32 << 20
        for device in devices:
            if serial in ("", device.serial):
                return device
        raise RuntimeError("Metavision HAL exception: camera not found")

    return SimpleNamespace(DeviceDiscovery=SimpleNamespace(open=open_device))


class Evk4Device:
    """The result of neuromorphic_drivers.open(raw=True), built on the package's own status and settings classes."""

    def __init__(self, drivers, events, arguments):
        self.drivers, self.arguments, self.is_closed = drivers, arguments, False
        self.data = encode_evt3(events)
        self.dropped_packets = 0
        assert arguments["raw"]
        assert arguments["configuration"].serialize()
        assert arguments["ring_configuration"].serialize()

    def properties(self):
        return self.drivers.prophesee_evk4.Properties()

    def __next__(self):
        packet, self.data = self.data[:16384], self.data[16384:]
        ring = self.drivers.status.RawRingStatus(0.0, 0, 1, False, None, self.dropped_packets) if packet else None
        self.dropped_packets = 0
        return self.drivers.status.RawStatus(0.0, ring), packet or None

    def close(self):
        self.is_closed = True
