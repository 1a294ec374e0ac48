#!/bin/sh
# Installs the user, the units, the udev rules and the boot settings, and starts nothing.
# With ROOT set it works on that directory, such as a mounted card, and PYTHON names an interpreter that has mothtrap.
set -eu
umask 022
script_directory=$(cd "$(dirname "$0")" && pwd)
root=${ROOT:-}
boot=$root/boot/firmware

install_file() {
    install -D --mode "${3:-644}" "$script_directory/$1" "$root/$2"
}

install_file systemd/mothtrap.service etc/systemd/system/mothtrap.service
install_file systemd/mothtrap-power@.path etc/systemd/system/mothtrap-power@.path
install_file systemd/mothtrap-power@.service etc/systemd/system/mothtrap-power@.service
install_file systemd/mothtrap-clock.service etc/systemd/system/mothtrap-clock.service
install_file systemd/mothtrap-halt-request.service etc/systemd/system/mothtrap-halt-request.service
install_file systemd/users.conf etc/sysusers.d/mothtrap.conf
install_file systemd/watchdog.conf etc/systemd/system.conf.d/mothtrap.conf
install_file systemd/journal.conf etc/systemd/journald.conf.d/mothtrap.conf
install_file udev/99-mothtrap.rules etc/udev/rules.d/99-mothtrap.rules
install_file boot/modules.conf etc/modules-load.d/mothtrap.conf
install_file boot/mothtrap.txt usr/local/lib/mothtrap/mothtrap.txt
install_file apply_config.py usr/local/lib/mothtrap/apply_config.py
install_file mothtrap-check usr/local/sbin/mothtrap-check 755
install_file mothtrap-rollback usr/local/sbin/mothtrap-rollback 755
install_file activate-release usr/local/lib/mothtrap/activate-release 755

systemd-sysusers --root "$root/"
"${PYTHON:-/opt/mothtrap/bin/python}" "$root/usr/local/lib/mothtrap/apply_config.py" "$root/"

grep -q '^include mothtrap.txt' "$boot/config.txt" || printf '\n[all]\ninclude mothtrap.txt\n' >>"$boot/config.txt"
# A Witty Pi interprets a falling edge on the serial TX line as a shutdown, so the serial console must be off.
sed -i 's/console=serial0,[0-9]* *//' "$boot/cmdline.txt"

systemctl --quiet --root "$root/" enable mothtrap.service mothtrap-power@poweroff.path mothtrap-power@reboot.path
