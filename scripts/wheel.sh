#!/usr/bin/env bash
# ./dev wheel [OUT]: a wheel for every GPU architecture, with the libraries that it needs. Prints its path.
set -euo pipefail
root=$(dirname "$(dirname "$(realpath "$0")")")
# shellcheck source=scripts/setup.sh
source "$root/scripts/setup.sh"

[[ $# -le 1 && ${1:-} != -* ]] || die "usage: ./dev wheel [OUT]"
out=${1:-$root/dist}
configure_python
need_python meson_python auditwheel patchelf wheel
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

pip wheel -q --disable-pip-version-check --no-deps --no-build-isolation -w "$scratch/plain" \
  -Cbuild-dir="$root/build-wheel" -Csetup-args=-Dinterpreter="$root/.venv/bin/python" \
  "${unity[@]/#/-Csetup-args=}" "$root" >&2
auditwheel repair -w "$scratch/repaired" "$scratch"/plain/*.whl 2>"$scratch/log" || die "$(cat "$scratch/log")"
wheel unpack -d "$scratch/unpacked" "$scratch"/repaired/*.whl >/dev/null
metadata=("$scratch"/unpacked/*/*.dist-info)
mkdir -p "${metadata[0]}/licenses" "$scratch/packed"
# The build has pointed the programs at their places in the wheel, so only the library still finds what it needs.
python "$root/scripts/notices.py" "$root/build-wheel/src/libfeatcache-internal.so" --python nanobind \
  >"${metadata[0]}/licenses/NOTICES"
wheel pack -d "$scratch/packed" "$scratch"/unpacked/* >/dev/null
wheel=("$scratch"/packed/*.whl)
mkdir -p -- "$out"
mv -- "${wheel[0]}" "$out/"
echo "$out/${wheel[0]##*/}"
