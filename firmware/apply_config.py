"""Write the system settings that follow from trap.toml: boot-time pin states, units, modem profile, permissions."""

import os
import subprocess
import sys
from pathlib import Path

from mothtrap.config import Config, load_config
from mothtrap.config.station import ModemSettings
from mothtrap.errors import MothtrapError
from mothtrap.io.atomic_write import write_atomically
from mothtrap.station.status_file import get_data_directory

_WAKE_BOARD_UNITS = ("mothtrap-clock.service", "mothtrap-halt-request.service")
_KEYFILE_ESCAPES = str.maketrans({"\\": r"\\", " ": r"\s", "\n": r"\n", "\r": r"\r", "\t": r"\t"})


def render_boot_config(config: Config) -> str:
    """Return the file that config.txt includes."""
    lines = [Path(__file__).with_name("mothtrap.txt").read_text()]
    for name, lamp in config.lamps.installed.items():
        lines += [f"# Off from power-on: {name}", f"gpio={lamp.pin}=op,{'dl' if lamp.active_high else 'dh'}"]
    return "\n".join(lines) + "\n"


def render_service_dropin(directory: Path) -> str:
    """Return the systemd drop-in that lets the service write to the data `directory`."""
    quoted = '"' + str(directory).replace("%", "%%") + '"'
    return f"[Unit]\nRequiresMountsFor={quoted}\n\n[Service]\nReadWritePaths={quoted}\n"


def render_modem_profile(modem: ModemSettings) -> str:
    """Return a NetworkManager keyfile that connects any modem, and retries indefinitely."""
    values = {"apn": modem.apn, "username": modem.username, "password": modem.password}
    return "\n".join(
        [
            "[connection]\nid=mothtrap-modem\ntype=gsm\nautoconnect-retries=0\nmetered=1\n",
            f"[gsm]\nauto-config={'false' if modem.apn else 'true'}",
            *(f"{key}={value.translate(_KEYFILE_ESCAPES)}" for key, value in values.items() if value),
            "",
        ]
    )


def write_if_changed(path: Path, text: str, mode: int = 0o666) -> None:
    """Write `text` unless `path` already contains it. A new file has `mode`, less the umask, from its creation."""
    if not path.exists() or path.read_text() != text:
        with write_atomically(path) as temp_path:
            temp_path.unlink(missing_ok=True)
            temp_path.touch(mode)
            temp_path.write_text(text)
        print(f"Wrote {path}.")


def main(root: Path) -> None:
    """Apply the configuration of the system under `root`."""
    config_file = root / "etc/mothtrap/trap.toml"
    config = load_config(config_file)
    directory = get_data_directory(config)
    write_if_changed(root / "boot/firmware/mothtrap.txt", render_boot_config(config))
    write_if_changed(root / "etc/systemd/system/mothtrap.service.d/storage.conf", render_service_dropin(directory))
    # NetworkManager ignores a profile that other users can read.
    modem_profile = root / "etc/NetworkManager/system-connections/mothtrap-modem.nmconnection"
    write_if_changed(modem_profile, render_modem_profile(config.modem), mode=0o600)
    action = "enable" if config.power.has_wake_board else "disable"
    subprocess.run(["systemctl", "--quiet", "--root", root, action, *_WAKE_BOARD_UNITS], check=True)
    (account,) = (line for line in (root / "etc/passwd").read_text().splitlines() if line.startswith("mothtrap:"))
    user, group = map(int, account.split(":")[2:4])
    (directory := root / directory.relative_to("/")).mkdir(parents=True, exist_ok=True)
    os.chown(directory, user, group)
    os.chown(config_file, 0, group)
    config_file.chmod(0o640)  # it may hold passwords


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]))
    except (MothtrapError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"Error: {error}")
