#!/usr/bin/env bash
# Installs the package as users do, outside the checkout, and tests the wheel beside PyPI's torch and conda-forge's DGL
# and pyg-lib, and FBGEMM.
set -euo pipefail
root=$(dirname "$(dirname "$(realpath "$0")")")
# shellcheck source=scripts/setup.sh
source "$root/scripts/setup.sh"

reports=$root/build-wheel
simulator=$root/build/subprojects/ptxsim/libcudart.so.13
work=$(mktemp -d "${TMPDIR:-/var/tmp}/featcache-XXXXXX")
trap 'rm -rf "$work"' EXIT
export PIP_DISABLE_PIP_VERSION_CHECK=1
wheel=$("$root/scripts/wheel.sh" "$work")
cd "$work"
# shellcheck disable=SC2016
sed -n '/^```python$/,/^```$/{/^```/!p}' "$root/README.md" >readme.py

# check_install NAME PYTHON PIP ARGUMENTS
check_install() {
  local venv=$work/$1
  "$2" -m venv "$venv"
  # Nothing that .venv holds may help the build.
  PATH=${PATH//"$root/.venv/bin:"/} "$venv/bin/pip" install -q "${@:3}"
  [[ $("$venv/bin/pip" freeze | cut -d' ' -f1 | cut -d= -f1 | xargs) == 'featcache numpy' ]] || die "$1 needs more than NumPy"
  local alone=(env -i "PATH=$venv/bin" "TMPDIR=$work")
  rm -rf mygraph
  "${alone[@]}" featcache generate mygraph --nodes 5000 >&2
  "${alone[@]}" featcache-bench mygraph --verify --json | grep -q '"verified": true' || die "$1: featcache-bench failed"
  "${alone[@]}" python readme.py | grep -q 'rows' || die "$1: the README's example failed"
  [[ -f $simulator ]] || return 0
  "${alone[@]}" "LD_PRELOAD=$simulator" featcache-bench mygraph --device cuda:0 --verify --json | grep -q gpu_cache ||
    die "$1: featcache-bench failed on the simulator"
  "${alone[@]}" "LD_PRELOAD=$simulator" python readme.py | grep -q 'cuda:0' || die "$1: the example failed on the simulator"
}

check_install 'the wheel' python3 "$wheel"
foreign=$(ldd "$work/the wheel"/lib/python*/site-packages/featcache/{*.so,featcache,featcache-bench} | grep ' => ' |
  grep -vE " => $work/|lib(c|m|dl|pthread|rt|z|stdc\+\+|gcc_s)\.so" || true)
[[ -z $foreign ]] || die "the wheel needs libraries that it does not hold: $foreign"
licensed=$(grep '^==== ' "$work/the wheel"/lib/python*/site-packages/featcache-*.dist-info/licenses/NOTICES)
for name in librocksdb nanobind Apache-2.0; do
  [[ $licensed == *$name* ]] || die "the wheel's notices lack $name"
done

# These install the last commit, and not the working tree. For the first, pkg-config and CMake find nothing.
python3 -m venv bare
refusal=$(PATH=${PATH//"$root/.venv/bin:"/} PKG_CONFIG_LIBDIR=$work CMAKE=false bare/bin/pip install "git+file://$root" 2>&1) &&
  die "it was built without its libraries"
[[ $refusal == *'apt-get install '*'librocksdb-dev liburing-dev'* ]] || die "missing libraries got this message: $refusal"

# A machine without a GPU is made to list two that the simulator can run, and the build must have only their code.
mkdir two-gpus
if [[ $(local_archs) != local ]]; then
  printf '#!/bin/sh\necho 8.0; echo 8.0\n' >two-gpus/nvidia-smi
  chmod +x two-gpus/nvidia-smi
fi
PATH=$work/two-gpus:$PATH check_install 'from git' python3 "git+file://$root"
[[ ! -f $simulator || ! -f two-gpus/nvidia-smi ||
  $('from git/bin/featcache' doctor --json .) == *'"sm_80, PTX for 80 and later"'* ]] || die "it was not built for the local GPUs"

# test_wheel NAME PYTHON PYTEST ARGUMENTS
test_wheel() {
  PYTHONPATH=$work/site FEATCACHE_PROGRAM=$work/site/featcache/featcache OMP_NUM_THREADS=1 DGLBACKEND=pytorch \
    "$2" -m pytest -q --junitxml "$reports/$1.junit.xml" "${@:3}" >&2
}

pip install -q --no-deps --target "$work/site" "$wheel"
test_wheel torch "$root/.venv/bin/python" "$root/tests/python/adapters/test_tensors.py"

if ! command -v micromamba >/dev/null; then
  say "there is no micromamba, so the tests with other Pythons, DGL and pyg-lib are left out"
  exit 0
fi
# One wheel for the oldest Python that has the stable ABI, and for a much later one.
need_interpreter 3.12
need_interpreter 3.14
stable=$("$root/scripts/wheel.sh" --python "$root/build-python-3.12/bin/python" "$work/stable")
[[ $stable == *-cp312-abi3-* ]] || die "$stable is not for the stable ABI"
for version in 3.12 3.14; do check_install "$version" "$root/build-python-$version/bin/python" "$stable"; done
3.14/bin/pip install -q pytest
FEATCACHE_PROGRAM=$work/3.14/bin/featcache 3.14/bin/python -m pytest -q --junitxml "$reports/stable.junit.xml" \
  "$root"/tests/python/test_{arrays,features,graphs,stored_formats,wrong_arguments}.py >&2

need_dgl
"$conda/bin/python" -c 'import dgl.graphbolt, torch_sparse' >&2
test_wheel dgl "$conda/bin/python" "$root/tests/python"
need_pyg_lib
"$pyg_lib/bin/python" -c 'from torch_geometric.typing import WITH_PYG_LIB; assert WITH_PYG_LIB' >&2
"$pyg_lib/bin/python" -c 'import fbgemm_gpu' >&2
test_wheel pyg-lib "$pyg_lib/bin/python" "$root"/tests/python/adapters/test_{pyg_typed,optimizers}.py
[[ ! -f $simulator ]] ||
  LD_PRELOAD=$simulator test_wheel fbgemm "$pyg_lib/bin/python" "$root/tests/python/adapters/test_optimizers.py" -k test_cuda_
