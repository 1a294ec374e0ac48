import inspect
import sys
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from mothtrap.config.events import EventSettings
from mothtrap.errors import MothtrapError
from mothtrap.events.calibration import write_calibration
from mothtrap.kernels.events import join_events, make_events
from mothtrap.simulation.live_events import SimulatedEventCamera, get_simulated_calibration
from mothtrap.station.workers.flight_source import FlightSource
from tests.support.event_drivers import Evk4Device, HalDevice, create_metavision_hal


@pytest.fixture(scope="module")
def streams():
    cameras = {"L": SimulatedEventCamera(), "R": SimulatedEventCamera(is_right=True)}
    return {serial: join_events([camera.read() for _ in range(6)]) for serial, camera in cameras.items()}


@pytest.fixture
def pair_settings(tmp_path):
    write_calibration(tmp_path / "stereo.yaml", get_simulated_calibration())
    return {"serial": "L", "right_serial": "R", "calibration": tmp_path / "stereo.yaml"}


def create_source(**settings):
    return FlightSource(EventSettings(**settings), trap="t", stream="s")


def poll_flights(source, poll_count=25):
    return [tracked.flight for _ in range(poll_count) for tracked in source.poll()] + [
        t.flight for t in source.finish()
    ]


def test_metavision_pair_starts_slave_first_and_measures_speed(monkeypatch, streams, pair_settings):
    log = []
    left, right = HalDevice("L", streams["L"], log), HalDevice("R", streams["R"], log, has_filters=False)
    monkeypatch.setitem(sys.modules, "metavision_hal", create_metavision_hal(right, left))
    with create_source(driver="metavision", biases={"fo": 20}, **pair_settings) as source:
        (flight,) = poll_flights(source)
    assert 0.8 < flight.speed_m_s < 1.5
    assert log == [("R", "slave"), ("R", "start"), ("L", "master"), ("L", "start"), ("L", "stop"), ("R", "stop")]
    assert left.switches == {"erc": True, "antiflicker": False, "trail": False}
    assert (left.rate, left.biases, right.biases) == (10_000_000, {"bias_fo": 20}, {"bias_fo": 20})


def test_missing_master_closes_slave(monkeypatch, pair_settings):
    log = []
    monkeypatch.setitem(sys.modules, "metavision_hal", create_metavision_hal(HalDevice("R", make_events(), log)))
    with (
        pytest.raises(MothtrapError, match="camera L cannot be opened"),
        create_source(driver="metavision", **pair_settings),
    ):
        pass
    assert log[-1] == ("R", "stop")


def test_rejected_bias_disconnect_and_stall_raise(monkeypatch):
    device, clock = HalDevice("L", make_events(), []), [0.0]
    monkeypatch.setitem(sys.modules, "metavision_hal", create_metavision_hal(device))
    with pytest.raises(MothtrapError, match="bias"), create_source(driver="metavision", biases={"fo": 99}):
        pass
    with FlightSource(EventSettings(driver="metavision"), trap="t", stream="s", monotonic=lambda: clock[0]) as source:
        assert source.poll() == []
        clock[0] = 11
        with pytest.raises(MothtrapError, match="stood still"):
            source.poll()
        device.is_unplugged = True
        with pytest.raises(MothtrapError, match="has stopped"):
            source.poll()


@pytest.mark.parametrize(
    ("driver", "module"), [("metavision", "metavision_hal"), ("neuromorphic-drivers", "neuromorphic_drivers")]
)
def test_missing_driver_error_gives_install_step(monkeypatch, driver, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(MothtrapError, match=f"{module}, is not installed.*install"), create_source(driver=driver):
        pass


def test_evk4_pair_shares_clock_limits_ring_and_counts_lost_packets(monkeypatch, streams, pair_settings):
    drivers = pytest.importorskip("neuromorphic_drivers")
    real_signature, devices = inspect.signature(drivers.open), {}

    def open_device(**arguments):
        real_signature.bind(**arguments)
        return devices.setdefault(arguments["serial"], Evk4Device(drivers, streams[arguments["serial"]], arguments))

    monkeypatch.setattr(drivers, "open", open_device)
    with create_source(driver="neuromorphic-drivers", biases={"diff_on": -10}, **pair_settings) as source:
        devices["R"].dropped_packets = 2
        (flight,) = poll_flights(source, poll_count=60)
        assert source.statistics.format_warnings() == ["2 USB packets were lost"]
    assert 0.8 < flight.speed_m_s < 1.5
    clocks = [(serial, device.arguments["configuration"].clock.name) for serial, device in devices.items()]
    assert clocks == [("R", "EXTERNAL"), ("L", "INTERNAL_WITH_OUTPUT_ENABLED")]
    for device in devices.values():
        ring = device.arguments["ring_configuration"]
        assert ring.ring_length * ring.buffer_length <= 32 << 20
        assert device.arguments["configuration"].biases.diff_on == -10
        assert device.is_closed


def test_live_flights_have_wall_times():
    opened = datetime(2026, 7, 2, 1, 0, tzinfo=ZoneInfo("Europe/Copenhagen"))
    settings = EventSettings(driver="simulated")
    with FlightSource(
        settings, trap="t", stream="s", get_local_time=lambda: opened + timedelta(microseconds=source.now_us)
    ) as source:
        flights = poll_flights(source, poll_count=20)
    assert [flight.start - opened for flight in flights] == [timedelta(microseconds=f.start_us) for f in flights]
    assert [str(flight.night) for flight in flights] == ["2026-07-01"] * 2
