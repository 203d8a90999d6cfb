#!/usr/bin/env bash
# ./dev test [--full | --asan]. The last line of the output counts the tests.
set -euo pipefail
root=$(dirname "$(dirname "$(realpath "$0")")")
# shellcheck source=scripts/setup.sh
source "$root/scripts/setup.sh"

reports=()
rm -f "$root"/build/released-*.junit.xml
targets=()
status=0
scripts_failed=0

# run_tests FOLDER [MESON TEST OPTIONS]
run_tests() {
  local report=$1/meson-logs/testlog.junit.xml
  # Meson would take an earlier run's report for that of a program that crashed.
  rm -f "$report" "$1"/*.xml
  reports+=("$report")
  build "$1" "${targets[@]}" && meson test -C "$1" --print-errorlogs --quiet "${@:2}" >&2 || status=1
}

# configure_sanitised SANITISERS sets `folder`. These builds also check that the project works without CUDA, and
# have its assertions on.
configure_sanitised() {
  folder=$root/build-${1%,*}
  configure "$folder" -Dcuda=disabled "-Db_sanitize=$1" -Db_lundef=false -Db_ndebug=false -Doptimization=1 -Dcpp_args=-g1
}

if [[ ${1:-} != --asan ]]; then
  need_packages cmake
  configure_python
  need_python "${frameworks[@]}" pandas pytorch_lightning safetensors pyarrow scipy six
  # Only its writer and readers are used. With its dependencies it would ask PyPI for news at each import.
  PIP_NO_DEPS=1 need_python ogb
fi
if [[ ${1:-} == --asan ]]; then
  configure_sanitised address,undefined
  targets=(tests/host_tests)
  # --full runs the model test at its whole length.
  RC_PARAMS=${RC_PARAMS:-seed=1 max_success=5} run_tests "$folder" --no-rebuild host host_model host_planner
elif [[ ${1:-} != --full ]]; then
  run_tests "$root/build" --no-suite full
else
  run_tests "$root/build"
  "$root/scripts/test_released.sh" || ((++scripts_failed))
  if command -v nvcc >/dev/null; then
    configure_release
    run_tests "$release" --no-suite full
    "$root/scripts/test_bundle.sh" || ((++scripts_failed))
  fi
  "$root/scripts/test_install.sh" --subproject || ((++scripts_failed))
  rm -f "$root"/build-wheel/*.junit.xml
  "$root/scripts/test_packages.sh" || ((++scripts_failed))
  for sanitiser in address,undefined thread; do
    configure_sanitised $sanitiser
    TSAN_OPTIONS="suppressions='$root/tests/tsan_suppressions.txt'" run_tests "$folder" --no-suite full
  done
fi

grep -hE '^(No real GPU|GPU tests run on)' "${reports[0]%.junit.xml}.txt" | sort -ru || echo "No GPU tests ran."
shopt -s nullglob
[[ ${1:-} == --asan ]] || reports+=("$root"/build/*.junit.xml)
[[ ${1:-} != --full ]] || reports+=("$root"/build-wheel/*.junit.xml)
python3 "$root/scripts/count_tests.py" --failed $scripts_failed "${reports[@]}" || status=1
exit $status
