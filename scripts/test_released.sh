#!/usr/bin/env bash
# Builds the examples of each release against today's library, and runs them and that release's Python tests.
# It needs build/ to be complete, and a checkout with its history.
set -euo pipefail
root=$(dirname "$(dirname "$(realpath "$0")")")
# shellcheck source=scripts/setup.sh
source "$root/scripts/setup.sh"

releases=(7317c68)
# These replace functions whose names start with an underscore.
private_tests='each_distinct_row_travels_once or a_batch_that_fails_on_one_rank or a_rank_that_is_interrupted'
private_tests+=' or the_stream_is_still_torchs'
# These expect a second derivative, disjoint subgraphs or a typed graph to be refused. tests/python has the rest of them.
private_tests+=' or other_derivatives_and_traces_are_errors or a_loader_passes_for_pygs_own_with_its_usual_options'
private_tests+=' or a_heterogeneous_folder_of_ogbs_is_refused_by_name or graphbolts_folder_is_imported'
private_tests+=' or a_pyg_graph_is_imported_from_python'

work=$(mktemp -d "${TMPDIR:-/var/tmp}/featcache-XXXXXX")
trap 'rm -rf "$work"' EXIT
built=$root/build
simulator=$built/subprojects/ptxsim/libcudart.so.13
link=("-I$root/include" "-L$built/packaging" -lfeatcache)
export LD_LIBRARY_PATH=$built/packaging${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export PYTHONPATH=$built/python FEATCACHE_PROGRAM=$built/tools/featcache OMP_NUM_THREADS=1
export FEATCACHE_TEST_GRAPHS=${FEATCACHE_TEST_GRAPHS:-$root/../shared/data}

build_examples() {
  local eigen name
  read -ra eigen <<<"$(pkg-config --cflags eigen3)"
  g++ -std=c++20 examples/aggregate.cpp "${link[@]}" -o aggregate
  printf '%s\n' examples/training/*.cpp | xargs -P "$(nproc)" -n 1 g++ -std=c++20 -O1 -c "-I$root/include" "${eigen[@]}"
  for name in gcn graphsage classify_graphs; do g++ "$name.o" dense.o experiment.o "${link[@]}" -o "$name"; done
  [[ ! -f $simulator ]] ||
    nvcc -std=c++20 -cudart=shared -arch=compute_75 --no-compress examples/train_embedding.cu "${link[@]}" -o train_embedding
}

# python_tests REPORT_NAME SELECTION
python_tests() {
  python -m pytest -q --junitxml "$built/released-$1.junit.xml" tests/python -k "($2) and not ($private_tests)" >&2
}

for release in "${releases[@]}"; do
  mkdir "$work/$release"
  git -C "$root" archive "$release" | tar -C "$work/$release" -x --exclude=python/featcache --exclude=src
  cd "$work/$release"
  # Its documents' C++ is compiled against this folder.
  rm -r include && ln -s "$root/include" include
  build_examples
  FEATCACHE_TEST_EXAMPLES=$PWD "$built/tests/program_tests" --gtest_brief=1 --gtest_filter='Trainers.*:Programs.*Example*' \
    "--gtest_output=xml:$built/released-$release-examples.junit.xml" >&2
  python_tests "$release" test_
  [[ ! -f $simulator ]] || LD_PRELOAD=$built/tests/libcuda.so.1:$simulator PTXSIM_DEVICES=120,120 \
    python_tests "$release-simulated" 'not (adapters or importing) or test_cuda_'
done
