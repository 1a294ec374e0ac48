"""Prophesee cameras through the HAL of OpenEB or the Metavision SDK."""

import os
import time

from mothtrap.cameras.event_driver import READ_TIMEOUT_S, import_driver, translate_driver_errors
from mothtrap.cameras.protocols import SyncRole
from mothtrap.config.events import EventSettings
from mothtrap.kernels.events import Events, Sensor, join_events

_MAX_BUFFERS_PER_READ = 16
# By default OpenEB queues without bound for a slow reader, and decodes some valid EVT3 incorrectly.
_OPENEB_ENVIRONMENT = {
    "MV_PSEE_PLUGIN_DATA_TRANSFER_BUFFER_POOL_BYTE_SIZE": str(32 << 20),
    "MV_FLAGS_EVT3_ROBUST_DECODER": "1",
}


class MetavisionCamera:
    """A `LiveEventCamera`. `serial=None` opens the first camera found."""

    lost_packets = 0  # the SDK does not report losses

    def __init__(self, settings: EventSettings, serial: str | None, role: SyncRole) -> None:
        for name, value in _OPENEB_ENVIRONMENT.items():
            os.environ.setdefault(name, value)
        hal = import_driver(
            "metavision_hal",
            "Build OpenEB or install the Metavision SDK, and make the venv with --system-site-packages.",
        )
        self._serial = serial
        self._decoded_events: list[Events] = []
        with translate_driver_errors(self._serial, "cannot be opened"):
            self._device = hal.DeviceDiscovery.open(serial or "")
            if self._device is None:
                raise RuntimeError("it was not found")
            self._configure(settings, role)
            geometry = self._device.get_i_geometry()
            self.sensor = Sensor(geometry.get_width(), geometry.get_height())
            self._device.get_i_event_cd_decoder().add_event_buffer_callback(self._decoded_events.append)
            self._decoder = self._device.get_i_events_stream_decoder()
            self._stream = self._device.get_i_events_stream()
            self._stream.start()

    def _configure(self, settings: EventSettings, role: SyncRole) -> None:
        device = self._device
        for name, value in settings.biases.items():
            if (biases := device.get_i_ll_biases()) is None or not biases.set(f"bias_{name}", value):
                raise RuntimeError(f"it rejected the value {value} for the bias {name}")
        if rate_control := device.get_i_erc_module():
            rate_control.set_cd_event_rate(settings.max_events_per_s)
            rate_control.enable(True)
        for event_filter in (device.get_i_antiflicker_module(), device.get_i_event_trail_filter_module()):
            if event_filter:
                event_filter.enable(False)
        if role != "alone":
            sync = device.get_i_camera_synchronization()
            if sync is None or not (sync.set_mode_master() if role == "master" else sync.set_mode_slave()):
                raise RuntimeError(f"it cannot be the {role} of a pair")

    def read(self) -> Events:
        """Return the buffered events. Block for about 10 ms if there are none."""
        with translate_driver_errors(self._serial, "has stopped"):
            for buffer_index in range(_MAX_BUFFERS_PER_READ):
                if (state := self._stream.poll_buffer()) < 0:
                    raise RuntimeError("its stream has ended")
                if not state:
                    time.sleep(0 if buffer_index else READ_TIMEOUT_S)  # wait_next_buffer has no timeout
                    break
                if (data := self._stream.get_latest_raw_data()) is not None:
                    self._decoder.decode(data)
        events = join_events(self._decoded_events)
        self._decoded_events.clear()
        return events

    def close(self) -> None:
        """Stop the stream and release the device."""
        with translate_driver_errors(self._serial, "did not close"):
            self._stream.stop()
        self._stream = self._decoder = self._device = None  # the device is released with the last reference
