#!/usr/bin/env bash
# ./dev bundle [OUT]: the GPU tests and benchmarks for every architecture, with the libraries that they need.
set -euo pipefail
root=$(dirname "$(dirname "$(realpath "$0")")")
# shellcheck source=scripts/setup.sh
source "$root/scripts/setup.sh"

[[ $# -le 1 && ${1:-} != -* ]] || die "usage: ./dev bundle [OUT]"
out=${1:-$root/build/bundle}
[[ $# == 1 ]] || rm -rf "$out"
[[ ! -e $out ]] || [[ -d $out && -z $(ls -A "$out") ]] || die "$out exists, and is not an empty folder"
command -v nvcc >/dev/null || die "a bundle needs nvcc"

programs=(tests/gpu_tests bench/gpu_bench bench/kernel_bench tools/featcache tools/featcache-bench)
simulator=subprojects/ptxsim/libcudart.so.13
configure_release
[[ -d $release/${simulator%/*} ]] || simulator=
build "$release" "${programs[@]}" ${simulator:+"$simulator"}

mkdir -p "$out"/{bin,lib/compiler,simulator}
cp "${programs[@]/#/$release/}" "$out/bin"
[[ -z $simulator ]] || cp "$release/$simulator" "$out/simulator"
strip "$out"/bin/*
# glibc stays the machine's own, as its driver is loaded into the same process.
ldd "${programs[@]/#/$release/}" ${simulator:+"$release/$simulator"} | sed -n 's/^\t.* => \(.*\) (0x.*/\1/p' | sort -u | while read -r library; do
  case ${library##*/} in
    libc.so* | libm.so* | libdl.so* | libpthread.so* | librt.so*) ;;
    libstdc++.so* | libgcc_s.so*) cp "$library" "$out/lib/compiler" ;;
    *) cp "$library" "$out/lib" ;;
  esac
done
python3 "$root/scripts/notices.py" "${programs[@]/#/$release/}" --debian libeigen3-dev --debian libgtest-dev \
  --debian librapidcheck-dev >"$out/NOTICES"
cp "$root/scripts/bundle_run.sh" "$out/run"
git -C "$root" describe --always --dirty >"$out/REVISION" 2>/dev/null || echo unknown >"$out/REVISION"
say "made $out ($(du -sh "$out" | cut -f1)); copy it to a GPU machine, and start its script, run"
