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
need_python meson_python auditwheel patchelf wheel
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# The tools run under .venv's Python whichever one the module is for. That one borrows nanobind, which is only sources.
packages=$(python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
PYTHONPATH=$packages pip wheel -q --disable-pip-version-check --no-deps --no-build-isolation -w "$scratch/plain" \
  -Cbuild-dir="$root/build-wheel" -Csetup-args=-Dinterpreter="$interpreter" -Csetup-args=-Dgpu_archs=all "$root" >&2
# So the wheel has that Python's tags, and gets those of its module. meson-python's own setting for the stable ABI
# cannot be limited to the versions that have it.
abi=$(python -m zipfile -l "$scratch"/plain/*.whl | sed -n 's/^featcache\/_native\.\(abi3\|cpython-[0-9t]*\).*/\1/p')
abi=${abi/cpython-/cp}
[[ $abi == abi3 ]] && oldest=cp312 || oldest=${abi%t}
wheel tags --remove --python-tag "$oldest" --abi-tag "$abi" "$scratch"/plain/*.whl >/dev/null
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
