"""The Prophesee EVK4 through neuromorphic-drivers."""

from mothtrap.cameras.event_driver import READ_TIMEOUT_S, import_driver, translate_driver_errors
from mothtrap.cameras.protocols import SyncRole
from mothtrap.config.events import EventSettings
from mothtrap.events.stream_decoder import StreamDecoder
from mothtrap.kernels.events import Events, Sensor, make_events

_MAX_PACKETS_PER_READ = 4
_RING_PACKETS = 256  # 32 MiB; the driver's default is 512
_RATE_PERIOD_US = 200


class Evk4Camera:
    """A `LiveEventCamera`. `serial=None` opens the first camera found."""

    def __init__(self, settings: EventSettings, serial: str | None, role: SyncRole) -> None:
        drivers = import_driver(
            "neuromorphic_drivers",
            "Run pip install 'neuromorphic-drivers==0.18.2', then neuromorphic-drivers-install-udev-rules.",
        )
        evk4 = drivers.prophesee_evk4
        clocks = {"alone": "INTERNAL", "master": "INTERNAL_WITH_OUTPUT_ENABLED", "slave": "EXTERNAL"}
        configuration = evk4.Configuration(
            biases=evk4.Biases(**settings.biases),
            clock=evk4.Clock[clocks[role]],
            rate_limiter=evk4.RateLimiter(_RATE_PERIOD_US, settings.max_events_per_s * _RATE_PERIOD_US // 1_000_000),
        )
        self._serial = serial
        self.lost_packets = 0
        with translate_driver_errors(self._serial, "cannot be opened"):
            self._device = drivers.open(
                configuration=configuration,
                iterator_timeout=READ_TIMEOUT_S,
                raw=True,
                serial=serial,
                ring_configuration=evk4.RingConfiguration(ring_length=_RING_PACKETS),
                iterator_maximum_raw_packets=_MAX_PACKETS_PER_READ,
            )
        properties = self._device.properties()
        self.sensor = Sensor(properties.width, properties.height)
        self._decoder = StreamDecoder("EVT3", self.sensor)

    def read(self) -> Events:
        """Return the buffered events. Block for about 10 ms if there are none."""
        with translate_driver_errors(self._serial, "has stopped"):
            status, packet = next(self._device)
        if packet is None:
            return make_events()
        self.lost_packets += status.ring.dropped_packets
        return self._decoder.feed(packet)

    def close(self) -> None:
        """Release the device."""
        with translate_driver_errors(self._serial, "did not close"):
            self._device.close()
