#!/bin/sh
# Installs a new release of mothtrap, and links /opt/mothtrap to it once it works.
# Arguments are further Debian packages. The Dockerfile runs this too.
set -eu
umask 022
project=$(cd "$(dirname "$0")/.." && pwd)
"$project/firmware/check-os-release"
"$project/scripts/need-debian-packages" build-essential ca-certificates python3-dev python3-venv python3-numpy "$@"

# Picamera2 comes from apt and is built for apt's NumPy: any other in the environment would break it.
temp_directory=$(mktemp -d)
trap 'rm -rf "$temp_directory"' EXIT
numpy=$(/usr/bin/python3 -c 'import numpy; print(numpy.__version__)')
sed "s/^numpy==.*/numpy==$numpy/" "$project/constraints.txt" >"$temp_directory/constraints.txt"

# Built from a copy, so that root leaves nothing in the user's directory.
mkdir "$temp_directory/source"
(cd "$project" && cp -R pyproject.toml setup.py MANIFEST.in README.md cext edge models tools "$temp_directory/source")
release=/opt/mothtrap-releases/$(date -u +%Y%m%dT%H%M%SZ)
/usr/bin/python3 -m venv --system-site-packages "$release"
# An upgrade keeps the event camera's driver.
extras=
if /opt/mothtrap/bin/pip show --quiet neuromorphic-drivers 2>/dev/null; then extras='[evk4]'; fi
"$release/bin/pip" install --no-cache-dir --prefer-binary \
    --constraint "$temp_directory/constraints.txt" "$temp_directory/source$extras"
# The installed configuration must still load, or the trap would not start again.
[ ! -f /etc/mothtrap/trap.toml ] || "$release/bin/mothtrap" plan --config /etc/mothtrap/trap.toml >/dev/null
"$project/firmware/activate-release" "$(basename "$release")"
ln -sf /opt/mothtrap/bin/mothtrap /usr/local/bin/mothtrap
