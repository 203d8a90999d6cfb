#!/usr/bin/env bash
# Tunes, times and tests featcache on this machine's first GPU.
#
#   ./run [--simulate] [COMMAND] [REPORT]
#
#   sweep   a smoke test, and then each kernel beside its baseline, with each value of its sizes
#   train   whole PyTorch training steps, from RAM and from the disk, beside torch and PyG
#   check   the kernels' counters under ncu, the tests, and the tests under compute-sanitizer
#
# Each takes at most 8 minutes, and without a command all three run. Results are printed, and added to REPORT (by
# default report.jsonl), as a line of JSON each. Up to 700 MB go to TMPDIR, or else /var/tmp, for a while.
# PYTHON names the interpreter that has torch, PyG and pytest.
# --simulate runs the same steps on ptxsim with small inputs, which only shows that the kit works.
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
commands=(sweep train check)
if [[ ${1:-} =~ ^(sweep|train|check)$ ]]; then
  commands=("$1")
  shift
fi
[[ $# -le 1 && ${1:-} != -* ]] || die "usage: run [--simulate] [sweep | train | check] [REPORT]"
report=$(realpath -m "${1:-report.jsonl}")
: >>"$report" || exit 1
python=$(command -v "${PYTHON:-python3}") || die "there is no ${PYTHON:-python3}; name a Python with PYTHON"
python=$(realpath -s "$python")

work=$(mktemp -d "${TMPDIR:-/var/tmp}/featcache-XXXXXX") || die "set TMPDIR to a writable folder on the disk to measure"
work=$(realpath "$work")
trap 'rm -rf "$work"' EXIT
cd "$work" && tar -xzf "$here/kit.tar.gz" || exit 1
export PATH=$work/bin:$PATH:/usr/local/cuda/bin PYTHONPATH=$work/python PYTHONUNBUFFERED=1
export LD_LIBRARY_PATH=$work/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export FEATCACHE_PROGRAM=$work/bin/featcache FEATCACHE_TEST_SIMULATOR=$work/simulator/libcudart.so.13
# The machine's own libstdc++ suits its glibc, so ours is used only where that one is too old.
[[ $(ldd bin/* 2>&1) != *'not found'* ]] || LD_LIBRARY_PATH=$work/lib/compiler:$LD_LIBRARY_PATH
featcache --version >/dev/null || die "the programs do not start here; they need the glibc named above"
on_device=(env)
[[ -z $simulate ]] || on_device+=("LD_PRELOAD=$FEATCACHE_TEST_SIMULATOR" "PTXSIM_DEVICES=$(cat ARCHITECTURE)")

# The limits of a command's steps add up to its 8 minutes. A simulated run goes at the CPU's speed, and they only end a hang.
[[ -n $simulate ]] && patience=5 || patience=1
failures=0
# step TITLE SECONDS COMMAND...
step() {
  "$python" -I steps.py "$report" "$1" $(($2 * patience)) "${@:3}" || failures=$((failures + 1))
}
skip() { step "$1" 5 echo "Skipped: $2"; }

sweep() {
  step "machine" 20 "${on_device[@]}" featcache doctor .
  step "smoke test" 40 "${on_device[@]}" featcache-bench tiny --device cuda:0 --epochs 1 --verify
  # A quarter of the free memory, as pinned memory cannot be swapped.
  local large_table
  large_table=$(awk '/MemAvailable/ { gib = int($2 / 4 / 2^20); print gib < 32 ? gib : 32 }' /proc/meminfo)
  local sizes=(--large-table-gib "$large_table")
  [[ -z $simulate ]] || sizes=(--check)
  step "kernels" 400 "${on_device[@]}" gpu_bench --sweep "${sizes[@]}"
}

train() {
  local nodes=1000000
  [[ -z $simulate ]] || nodes=3000
  step "dataset" 60 featcache generate data --nodes "$nodes"
  # The simulator cannot run torch's own kernels, so there the steps are taken on the CPU.
  step "training" 240 "$python" python/gpu_training.py data ${simulate:+--check}
  step "featcache-bench" 160 "${on_device[@]}" featcache-bench data --device cuda:0 --epochs 2 --batches $((nodes / 5000 + 2))
}

check() {
  if [[ -z $simulate ]] && command -v ncu >/dev/null; then
    # These need one pass. A kernel that is replayed would first have all pinned memory saved.
    step "counters" 100 ncu --clock-control none --csv --page raw --print-units base --kernel-name-base demangled \
      --kernel-name regex:featcache --metrics gpu__time_duration.sum,dram__bytes.sum,smsp__inst_executed.sum \
      gpu_bench --untimed --only hits products sampling steps
  else
    skip "counters" "they need ncu and a real GPU"
  fi
  step "tests" 110 "${on_device[@]}" gpu_tests --gtest_brief=1
  # These need the checkout, some even to be collected, or have nothing to do with a GPU.
  local ignored=(--ignore=python/tests/python/{importing,adapters/test_{docs,examples,distributed,stored_states}.py})
  local tests=python/tests/python
  [[ -z $simulate ]] || tests+=/test_features.py
  step "Python tests" 140 "${on_device[@]}" "$python" -m pytest -q "$tests" "${ignored[@]}"
  if [[ -z $simulate ]] && command -v compute-sanitizer >/dev/null; then
    # Some tests provoke errors of the API, and those that fork or simulate leave the tool's reach.
    step "sanitiser" 120 compute-sanitizer --error-exitcode 1 --report-api-errors no \
      --target-processes application-only gpu_tests --gtest_brief=1 \
      '--gtest_filter=-Devices.*:Counts.*:BusyStream*:*Forked*:*CanBePinned*:*ManyThreads*:*EveryWidthInEveryDtype*:*RandomWork*:*Soak*:*/Updating.*'
  else
    skip "sanitiser" "it needs compute-sanitizer and a real GPU"
  fi
}

# Without this check, the tests would turn to the simulator by themselves.
featcache generate tiny --nodes 100 >/dev/null || die "cannot write to $work"
device=$("${on_device[@]}" featcache-bench tiny --device cuda:0 --epochs 1 | grep '^device') ||
  die "cuda:0 does not work; try --simulate"
[[ -n $simulate || $device != *simulated* ]] || die "the GPU is a simulated one; pass --simulate"
step "featcache $(cat "$here/REVISION")" 5 echo "$device${simulate:+. This is a simulated run, and no GPU result.}"

for command in "${commands[@]}"; do
  case $command in
    sweep) sweep ;;
    train) train ;;
    check) check ;;
  esac
done
echo "run: $failures steps failed, in $SECONDS seconds; the report is $report" >&2
[[ $failures == 0 ]]
