#!/bin/sh
# Turns Raspberry Pi OS Trixie (64-bit) into a trap. Run it again to upgrade: records and settings stay,
# and `sudo mothtrap-rollback` returns to the previous version.
#   sudo firmware/install.sh --trap ID --latitude LAT --longitude LON --timezone ZONE
set -eu
script_directory=$(cd "$(dirname "$0")" && pwd)
config=/etc/mothtrap/trap.toml

fail() {
    echo "$*" >&2
    exit 1
}

"$script_directory/check-os-release"
[ -f /boot/firmware/config.txt ] || fail "This is not Raspberry Pi OS: /boot/firmware/config.txt is missing."
[ "$(dpkg --print-architecture)" = arm64 ] || fail "The trap needs the 64-bit Raspberry Pi OS."
[ "$(id -u)" = 0 ] || fail "Run this with sudo."
[ -f $config ] || [ $# -gt 0 ] || fail "The first time, give --trap ID --latitude LAT --longitude LON --timezone ZONE."

# A running trap might power off in the middle of this. Whatever happens, it must not be left stopped.
if systemctl --quiet is-active mothtrap; then
    trap 'systemctl start mothtrap' EXIT
    systemctl stop mothtrap
fi
"$script_directory/install-software.sh" python3-picamera2 python3-lgpio gpiod \
    modemmanager usb-modeswitch mobile-broadband-provider-info
if [ ! -f $config ]; then
    /opt/mothtrap/bin/mothtrap init $config "$@"
elif [ $# -gt 0 ]; then
    echo "$config exists and is kept. To change the trap's id or position, edit it."
fi
"$script_directory/install-system.sh"
systemctl daemon-reload
echo "Installed. Adapt $config to your trap, reboot, and run: sudo mothtrap-check"
