#!/usr/bin/env bash
# ./dev bundle [--arch 90] [--python PROGRAM] [OUT]: a kit that tunes, times and tests the GPU path on another machine.
set -euo pipefail
root=$(dirname "$(dirname "$(realpath "$0")")")
# shellcheck source=scripts/setup.sh
source "$root/scripts/setup.sh"

arch=90
interpreter=
while [[ $# -ge 2 ]]; do
  case $1 in
    --arch) arch=$2 ;;
    --python) interpreter=$2 ;;
    *) break ;;
  esac
  shift 2
done
[[ $# -le 1 && ${1:-} != -* && $arch =~ ^[0-9]+$ ]] || die "usage: ./dev bundle [--arch 90] [--python PROGRAM] [OUT]"
out=${1:-$root/build/bundle}
[[ $# == 1 ]] || rm -rf "$out"
[[ ! -e $out ]] || [[ -d $out && -z $(ls -A "$out") ]] || die "$out exists, and is not an empty folder"
command -v nvcc >/dev/null || die "a bundle needs nvcc"
# Under pyenv, python3.12 runs only if that version is chosen.
interpreter=$(PYENV_VERSION=3.12 "${interpreter:-python3.12}" -c 'import sys; print(sys.executable)') ||
  die "name a Python of the GPU machine's version with --python"
version=$("$interpreter" -c 'import sys; print("%d.%d" % sys.version_info[:2])')

# nanobind is only sources, so that of .venv serves any Python.
need_python nanobind
folder=$root/build-bundle-$arch-$version
PYTHONPATH=$(python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
export PYTHONPATH
configure "$folder" "-Dgpu_archs=$arch" -Dptxsim:tests=false -Dpython=enabled "-Dinterpreter=$interpreter"
programs=(tests/gpu_tests bench/gpu_bench tools/featcache tools/featcache-bench)
simulator=subprojects/ptxsim/libcudart.so.13
[[ -d $folder/${simulator%/*} ]] || simulator=
build "$folder" "${programs[@]}" python-package ${simulator:+"$simulator"}

kit=$(mktemp -d "${TMPDIR:-/var/tmp}/featcache-XXXXXX")
trap 'rm -rf "$kit"' EXIT
mkdir -p "$out" "$kit"/{bin,lib/compiler,simulator,python}
cp "${programs[@]/#/$folder/}" "$kit/bin"
[[ -z $simulator ]] || cp "$folder/$simulator" "$kit/simulator"
copy_without_leftovers() { tar -C "$1" -c --exclude=__pycache__ --exclude='*.p' "${@:2}" | tar -C "$kit/python" -x; }
copy_without_leftovers "$folder/python" featcache
copy_without_leftovers "$root" tests/python tests/stored pyproject.toml
cp "$root/bench/gpu_training.py" "$kit/python"
cp "$root/scripts/bundle_steps.py" "$kit/steps.py"
echo "$arch" >"$kit/ARCHITECTURE"
binaries=("${programs[@]/#/$folder/}" "$folder"/python/featcache/*.so)
# glibc stays the machine's own, as its driver is loaded into the same process.
ldd "${binaries[@]}" ${simulator:+"$folder/$simulator"} | sed -n 's/^\t.* => \(.*\) (0x.*/\1/p' | xargs -d '\n' realpath -s |
  sort -u | while read -r library; do
  case ${library##*/} in
    libc.so* | libm.so* | libdl.so* | libpthread.so* | librt.so*) ;;
    libstdc++.so* | libgcc_s.so*) cp "$library" "$kit/lib/compiler" ;;
    *) cp "$library" "$kit/lib" ;;
  esac
done
strip "$kit"/bin/* "$kit"/lib/libfeatcache* "$kit"/python/featcache/*.so ${simulator:+"$kit/simulator/${simulator##*/}"}
tar -C "$kit" -czf "$out/kit.tar.gz" .
python3 "$root/scripts/notices.py" "${binaries[@]}" --debian libeigen3-dev --debian libgtest-dev \
  --debian librapidcheck-dev --python nanobind >"$out/NOTICES"
cp "$root/scripts/bundle_run.sh" "$out/run"
git -C "$root" describe --always --dirty >"$out/REVISION" 2>/dev/null || echo unknown >"$out/REVISION"
say "made $out ($(du -sh "$out" | cut -f1)) for sm_$arch and Python $version; copy it to a GPU machine, and start run"
