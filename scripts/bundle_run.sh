#!/usr/bin/env bash
# Tests and benchmarks this machine's first GPU in under 10 minutes, and writes a report in Markdown.
#
#   ./run [REPORT]              the default is report.md; 620 MB of data go to TMPDIR, or else /var/tmp, for a while
#   ./run --simulate [REPORT]   the same steps on ptxsim with small inputs, which only shows that the bundle works
set -uo pipefail
here=$(dirname "$(realpath "$0")")
die() {
  echo "run: $*" >&2
  exit 1
}

simulate=
if [[ ${1:-} == --simulate ]]; then
  simulate=yes
  shift
fi
[[ $# -le 1 && ${1:-} != -* ]] || die "usage: run [--simulate] [REPORT]"
report=$(realpath -m "${1:-report.md}")

work=$(mktemp -d "${TMPDIR:-/var/tmp}/featcache-XXXXXX") || die "set TMPDIR to a writable folder on the disk to measure"
work=$(realpath "$work")
trap 'rm -rf "$work"' EXIT
cd "$work" || exit 1
# The loader cannot take a path with a space or a colon, which this link avoids.
ln -s "$here" bundle
export LD_LIBRARY_PATH=$work/bundle/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export FEATCACHE_TEST_SIMULATOR=$work/bundle/simulator/libcudart.so.13
# The machine's own libstdc++ suits its glibc, so ours is used only where that one is too old.
[[ $(ldd bundle/bin/* 2>&1) != *'not found'* ]] || LD_LIBRARY_PATH=$work/bundle/lib/compiler:$LD_LIBRARY_PATH
bundle/bin/featcache --version >/dev/null || die "the programs do not start here; they need the glibc named above"
[[ -z $simulate ]] || export LD_PRELOAD=$FEATCACHE_TEST_SIMULATOR

# The steps' limits add up to a GPU's 10 minutes. A simulated run goes at the CPU's speed, and they only end a hang.
[[ -n $simulate ]] && patience=5 || patience=1
failures=0
# step TITLE SECONDS FENCE COMMAND...
step() {
  local limit=$(($2 * patience))
  echo "run: $1" >&2
  printf '\n## %s\n\n%s\n' "$1" "$3" >>"$report"
  timeout -k 2 $limit "${@:4}" 2>&1 | tail -n 150 >>"$report"
  local status=${PIPESTATUS[0]}
  echo "$3" >>"$report"
  [[ $status != 0 ]] || return 0
  [[ $status == 124 ]] && status="stopped after $limit seconds" || status="exit status $status"
  echo "**FAILED** ($1): $status." | tee -a "$report" >&2
  failures=$((failures + 1))
}
code='```'

echo "# featcache $(cat bundle/REVISION), $(date -u +%F)" >"$report" || exit 1
step "Machine" 20 "$code" bundle/bin/featcache doctor .
# Without this check, the tests would turn to the simulator by themselves.
bundle/bin/featcache generate tiny --nodes 100 >/dev/null || die "cannot write to $work"
device=$(bundle/bin/featcache-bench tiny --device cuda:0 --epochs 1 | grep '^device') ||
  die "cuda:0 does not work; see $report, or try --simulate"

if [[ $device == *simulated* ]]; then
  printf '\n**This is a simulated run. None of its timings is a GPU result.**\n' >>"$report"
  bench=(--check) kernels=(--small --benchmark_min_time=0) nodes=5000
else
  bench=() kernels=(--benchmark_min_time=0.05) nodes=1000000
fi
step "Tests" 130 "$code" bundle/bin/gpu_tests --gtest_brief=1
step "Cache and kernels" 60 "" bundle/bin/gpu_bench "${bench[@]}"
step "Each kernel" 90 "$code" bundle/bin/kernel_bench --benchmark_filter=cuda "${kernels[@]}"
step "Data of the main job" 40 "$code" bundle/bin/featcache generate data --nodes $nodes
step "Main job, verified" 30 "$code" bundle/bin/featcache-bench data --device cuda:0 --epochs 1 --batches 8 --verify
step "Main job" 50 "$code" bundle/bin/featcache-bench data --device cuda:0 --epochs 2

sanitizer=$(PATH=$PATH:/usr/local/cuda/bin command -v compute-sanitizer)
if [[ -n $sanitizer && $device != *simulated* ]]; then
  # Some tests provoke errors of the API, and those that fork or simulate leave the tool's reach.
  step "Tests under compute-sanitizer" 120 "$code" "$sanitizer" --error-exitcode 1 --report-api-errors no \
    --target-processes application-only bundle/bin/gpu_tests --gtest_brief=1 \
    '--gtest_filter=-Devices.*:Counts.*:*Forked*:*CanBePinned*:*ManyThreads*:*EveryWidthInEveryDtype*:*RandomWork*:*Soak*:*/Updating.*'
else
  printf '\n## Tests under compute-sanitizer\n\nSkipped: it needs the tool and a real GPU.\n' >>"$report"
fi

printf '\n%s steps failed, in %s seconds.\n' $failures $SECONDS | tee -a "$report" >&2
echo "run: the report is $report" >&2
[[ $failures == 0 ]]
