#!/usr/bin/env bash
# ./dev wheel [--python PROGRAM] [OUT]: a wheel for every GPU architecture, with the libraries that it needs. Prints its
# path.
set -euo pipefail
root=$(dirname "$(dirname "$(realpath "$0")")")
# shellcheck source=scripts/setup.sh
source "$root/scripts/setup.sh"

interpreter=$root/.venv/bin/python
if [[ $# -ge 2 && $1 == --python ]]; then
  interpreter=$("$2" -c 'import sys; print(sys.executable)') || die "cannot run $2"
  shift 2
fi
[[ $# -le 1 && ${1:-} != -* ]] || die "usage: ./dev wheel [--python PROGRAM] [OUT]"
out=${1:-$root/dist}
configure_python
need_python meson_python auditwheel patchelf wheel tomli
# Debian 12's pip is too old to pass several settings to a build.
pip install -q --disable-pip-version-check 'pip>=23.1' >&2
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# The build's tools are pure Python, so any interpreter can borrow those of .venv. Meson would keep the headers of the
# one that it last built for.
packages=$(python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
PYTHONPATH=$packages "$interpreter" -m pip wheel -q --disable-pip-version-check --no-deps --no-build-isolation \
  -w "$scratch/plain" -Cbuild-dir="$root/build-wheel" -Csetup-args=--clearcache -Csetup-args=-Dgpu_archs=all "$root" >&2
# meson-python's own setting for the stable ABI cannot be limited to the versions that have it, so the tags are set here.
if [[ $(python -m zipfile -l "$scratch"/plain/*.whl) == *_native.abi3.so* ]]; then
  wheel tags --remove --python-tag cp312 --abi-tag abi3 "$scratch"/plain/*.whl >/dev/null
fi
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
