import pytest
from click.testing import CliRunner

from mothtrap.cli import main
from mothtrap.hardware.witty_pi import WittyPi
from mothtrap.io.images import read_image
from mothtrap.station.self_test import SelfTest
from tests.support.mosquitto import Broker
from tests.support.station import make_config, make_config_text
from tests.support.station_harness import ScriptedPi, StationHarness


def run_checks(harness, config=None):
    self_test = SelfTest(
        config or harness.world.config, ScriptedPi(harness), harness.directory, harness.directory / "preview.jpg"
    )
    results = {component: (status, detail) for component, status, detail in self_test.run_checks()}
    assert not harness.world.is_lamp_on
    return results


def test_healthy_trap_passes_all_checks_and_saves_preview(tmp_path):
    with Broker(tmp_path / "broker") as broker:
        harness = StationHarness(tmp_path / "trap", broker={"url": broker.url}, events={"driver": "simulated"})
        harness.set_scene(moths=2)
        results = run_checks(harness)
    assert {component for component, (status, _) in results.items() if status != "ok"} == set()
    assert read_image(harness.directory / "preview.jpg").mean() > 100


def test_each_failed_check_is_reported_independently(tmp_path):
    (tmp_path / "acl").write_text("topic read #\n")
    with Broker(tmp_path / "broker", f"allow_anonymous true\nacl_file {tmp_path / 'acl'}") as broker:
        harness = StationHarness(
            tmp_path / "trap", broker={"url": broker.url}, model={"bundle": str(tmp_path / "none")}
        )
        harness.set_scene(moths=2, blur_px=25)
        harness.has_network, harness.free_bytes, harness.world.state.charge_wh = False, 1e6, 50
        results = run_checks(harness)
    failed = {component for component, (status, _) in results.items() if status == "failed"}
    assert failed == {"focus", "battery", "disk", "model", "broker"}
    assert "--trust-clock" in results["clock"][1]


@pytest.mark.parametrize("fault", ["hang", "unplugged"])
def test_camera_fault_fails_check_and_switches_lamps_off(tmp_path, fault):
    harness = StationHarness(tmp_path)
    harness.set_scene(fault=fault)
    assert run_checks(harness)["camera"][0] == "failed"


def test_wake_board_firmware_without_a_guaranteed_wake_is_a_warning(tmp_path):
    harness = StationHarness(tmp_path)
    harness.set_scene(fault="unplugged")
    harness.world.state.registers[WittyPi.REVISION] = 5
    assert "before revision 7" in run_checks(harness)["wake"][1]


def test_advice_matches_camera_kind_and_battery_monitor(tmp_path):
    harness = StationHarness(tmp_path, camera={"kind": "usb"}, power={"battery": "lifepo4"})
    harness.set_scene(moths=2, blur_px=25)
    results = run_checks(harness)
    assert "set camera.usb_focus" in results["focus"][1]
    assert (results["battery"][0], "INA226" in results["battery"][1]) == ("warning", True)


def test_preview_outlines_region_and_darkens_the_rest(tmp_path):
    harness = StationHarness(tmp_path, sheet={"region": [0.25, 0.2, 0.75, 0.8]})
    run_checks(harness)
    row = read_image(tmp_path / "preview.jpg")[270].astype(int)
    assert row[238, 0] - row[238, 1] > 150
    assert row[200].mean() == pytest.approx(row[280].mean() / 2, abs=15)


def test_inverted_lamp_polarity_is_detected(tmp_path):
    harness = StationHarness(tmp_path, lamps={"ring_light": None})
    inverted = make_config(lamps={"uv": {"pin": 23, "active_high": False}, "ring_light": None})
    assert "Change active_high" in run_checks(harness, inverted)["lamps"][1]


def test_missing_camera_fails_command_without_traceback(tmp_path):
    tables = {
        "camera": {"kind": "usb", "device": str(tmp_path / "no-camera")},
        "lamps": {"uv": None, "ring_light": None},
        "power": {"wake_board": "none"},
        "storage": {"folder": "data"},
    }
    (tmp_path / "trap.toml").write_text(make_config_text(**tables))
    result = CliRunner().invoke(main, ["check", "--config", str(tmp_path / "trap.toml")])
    assert (result.exit_code, result.output.splitlines()[-1]) == (1, "Error: The trap is not ready: camera.")


@pytest.mark.parametrize("command", ["check", "run"])
def test_root_creates_no_files_in_service_directory(tmp_path, monkeypatch, command):
    monkeypatch.setattr("os.geteuid", lambda: 0)
    monkeypatch.setattr("pathlib.Path.owner", lambda _: "mothtrap")
    (tmp_path / "trap.toml").write_text(make_config_text(storage={"folder": "data"}))
    assert "sudo mothtrap-check" in CliRunner().invoke(main, [command, "--config", str(tmp_path / "trap.toml")]).output
    assert not list((tmp_path / "data").iterdir())
