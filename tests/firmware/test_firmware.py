"""The installer only ever runs on a scratch root here."""

import configparser
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from mothtrap.store import Store
from tests.support.records import make_visit
from tests.support.station import make_config_text

FIRMWARE = Path(__file__).parents[2] / "firmware"
WAKE_BOARD_UNITS = ["mothtrap-clock.service", "mothtrap-halt-request.service"]

pytestmark = pytest.mark.skipif(
    os.geteuid() != 0 or not shutil.which("systemd-analyze"), reason="it needs systemd's tools, and root to set owners"
)


def run_installer(root):
    environment = os.environ | {"ROOT": str(root), "PYTHON": sys.executable}
    subprocess.run([FIRMWARE / "install-system.sh"], env=environment, check=True, capture_output=True)
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


@pytest.fixture
def root(tmp_path):
    files = {
        "boot/firmware/config.txt": "[pi5]\ndtoverlay=nospi10",
        "boot/firmware/cmdline.txt": "console=serial0,115200 console=tty1 rootwait\n",
        "etc/mothtrap/trap.toml": make_config_text(storage={"folder": "/mnt/big disk"}),
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path


def test_install_is_idempotent(root):
    assert run_installer(root) == run_installer(root)
    assert (root / "boot/firmware/config.txt").read_text().endswith("nospi10\n[all]\ninclude mothtrap.txt\n")
    assert (root / "boot/firmware/cmdline.txt").read_text() == "console=tty1 rootwait\n"
    assert (root / "etc/systemd/system/multi-user.target.wants/mothtrap.service").is_symlink()
    assert (root / "etc/mothtrap/trap.toml").stat().st_mode & 0o777 == 0o640
    assert (root / "mnt/big disk").stat().st_uid != 0


def test_lamp_pins_are_inactive_from_boot_for_both_polarities(root):
    run_installer(root)
    pins = [line for line in (root / "boot/firmware/mothtrap.txt").read_text().splitlines() if line.startswith("gpio=")]
    assert pins == ["gpio=23=op,dl", "gpio=25=op,dh"]


def test_units_pass_systemd_verify_and_security(root):
    run_installer(root)
    for program in ("opt/mothtrap/bin/mothtrap", "bin/cp", "bin/rm", "bin/sh", "bin/systemctl"):
        (root / program).parent.mkdir(parents=True, exist_ok=True)
        (root / program).touch(0o755)
    units = ["mothtrap.service", "mothtrap-power@poweroff.path", "mothtrap-power@poweroff.service", *WAKE_BOARD_UNITS]
    analyse = ["systemd-analyze", f"--root={root}"]
    verified = subprocess.run([*analyse, "verify", "--recursive-errors=no", *units], capture_output=True, text=True)
    assert (verified.returncode, verified.stderr) == (0, "")
    subprocess.run([*analyse, "security", "--offline=yes", "--threshold=30", units[0]], check=True, capture_output=True)


def test_wake_board_units_follow_configuration_and_no_overlay_claims_halt_pin(root):
    run_installer(root)
    enabled_units = root / "etc/systemd/system/multi-user.target.wants"
    assert all((enabled_units / unit).is_symlink() for unit in WAKE_BOARD_UNITS)
    assert "gpio-shutdown" not in (root / "boot/firmware/mothtrap.txt").read_text()
    (root / "etc/mothtrap/trap.toml").write_text(make_config_text(power={"wake_board": "none"}))
    run_installer(root)
    assert [unit.name for unit in enabled_units.iterdir()] == ["mothtrap.service"]


@pytest.mark.parametrize(
    ("modem", "expected"),
    [
        ({}, {"auto-config": "true"}),
        (
            {"apn": "iot.example", "password": " a\\b\n[ipv4]"},
            {"auto-config": "false", "apn": "iot.example", "password": r"\sa\\b\n[ipv4]"},
        ),
    ],
)
def test_modem_profile_is_private_and_escapes_values(root, modem, expected):
    (root / "etc/mothtrap/trap.toml").write_text(make_config_text(modem=modem))
    run_installer(root)
    path = root / "etc/NetworkManager/system-connections/mothtrap-modem.nmconnection"
    profile = configparser.ConfigParser()
    profile.read(path)
    assert (profile.sections(), dict(profile["gsm"])) == (["connection", "gsm"], expected)
    assert path.stat().st_mode & 0o777 == 0o600


def create_release(directory):
    """Create a release that runs the code under test."""
    (directory / "bin").mkdir(parents=True)
    (directory / "bin/python").write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    (directory / "bin/python").chmod(0o755)
    shutil.copy(Path(sys.executable).with_name("mothtrap"), directory / "bin")


def run_script(root, name, *arguments):
    command = [FIRMWARE / name, *arguments]
    return subprocess.run(command, env=os.environ | {"ROOT": str(root)}, capture_output=True, text=True)


def install_releases(root, *names):
    for name in names:
        create_release(root / "opt/mothtrap-releases" / name)
        assert run_script(root, "activate-release", name).returncode == 0


def test_upgrade_keeps_only_previous_release_and_rollback_toggles(root):
    run_installer(root)
    assert "no previous version" in run_script(root, "mothtrap-rollback").stderr
    create_release(root / "opt/mothtrap")  # as version 0.1.0 installed it
    install_releases(root, "a")
    assert (root / "opt/mothtrap-releases/previous").resolve().name == "0.1.0"
    install_releases(root, "b")
    assert {path.name for path in (root / "opt/mothtrap-releases").iterdir()} == {"a", "b", "previous"}
    with Store(root / "mnt/big disk") as store:
        store.put(make_visit())
    for expected in ("a", "b"):
        assert run_script(root, "mothtrap-rollback").returncode == 0
        assert (root / "opt/mothtrap").resolve().name == expected
    with Store(root / "mnt/big disk", read_only=True) as store:
        assert len(store.visits()) == 1


def test_rollback_archives_database_that_previous_release_rejects(root):
    run_installer(root)
    install_releases(root, "a", "b")
    Store(root / "mnt/big disk").close()
    with closing(sqlite3.connect(root / "mnt/big disk/trap.db")) as database:
        database.execute("PRAGMA user_version = 999")
    assert "They are kept in" in run_script(root, "mothtrap-rollback").stdout
    (archive,) = (root / "mnt/big disk").iterdir()
    assert (archive / "trap.db").exists()
    assert (root / "opt/mothtrap").resolve().name == "a"


def test_rollback_changes_nothing_if_previous_release_rejects_configuration(root):
    run_installer(root)
    install_releases(root, "a", "b")
    (root / "etc/mothtrap/trap.toml").write_text(make_config_text(camera={"future_key": 1}))
    result = run_script(root, "mothtrap-rollback")
    assert (result.returncode, (root / "opt/mothtrap").resolve().name) == (1, "b")
    assert "unknown key camera.future_key" in result.stderr
