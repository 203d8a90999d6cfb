# shellcheck shell=bash
# Functions that install what is missing, and build. The caller sets `root` to the checkout.
: "${root:?}"
export PATH=$root/.venv/bin:$PATH
command -v nvcc >/dev/null || PATH=$PATH:/usr/local/cuda/bin

say() { echo "dev: $*" >&2; }
die() {
  say "$@"
  exit 1
}

need_packages() {
  if ! command -v apt-get >/dev/null; then
    say "there is no apt-get, so these, or their like, must be installed already: $*"
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
  done
  [[ ${#missing[@]} != 0 ]] || return 0
  say "installing Debian packages: ${missing[*]}"
  [[ $EUID == 0 ]] || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq >&2 || say "apt-get update failed; trying with the lists as they are"
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null ||
    die "cannot install ${missing[*]}"
}

# Each argument is a package from PyPI, whose version is in requirements.txt.
need_python() {
  if ! "$root/.venv/bin/pip" --version >/dev/null 2>&1; then
    python3 -c 'import ensurepip' 2>/dev/null || need_packages python3-venv
    say "creating .venv"
    python3 -m venv --clear "$root/.venv"
  fi
  local package missing=()
  for package in "$@"; do
    compgen -G "$root/.venv/lib/python*/site-packages/$package-*.dist-info" >/dev/null || missing+=("$package")
  done
  [[ ${#missing[@]} != 0 ]] || return 0
  say "installing into .venv: ${missing[*]}"
  "$root/.venv/bin/pip" install -q --disable-pip-version-check --no-compile -c "$root/scripts/requirements.txt" \
    "${missing[@]}" >&2
}

# What the adapters are tested against. With its CUDA libraries torch takes about 5 GB.
# shellcheck disable=SC2034
frameworks=(torch torch_geometric)

# One architecture builds quickly: that of each GPU here, or 80 for the simulator.
local_archs() { nvidia-smi --list-gpus >/dev/null 2>&1 && echo local || echo 80; }

# Most of a file's time goes to its headers, so files are compiled in groups.
unity=(-Dunity=on -Dunity_size=12)

# configure FOLDER [MESON OPTIONS]
configure() {
  need_packages g++ pkg-config ninja-build liburing-dev libhwy-dev libfmt-dev libcli11-dev nlohmann-json3-dev \
    librocksdb-dev libnanoflann-dev libeigen3-dev libbenchmark-dev libgtest-dev libgmock-dev librapidcheck-dev libzstd-dev \
    libzip-dev libyaml-cpp-dev libfast-float-dev libxxhash-dev zlib1g-dev
  need_python meson
  [[ -f $1/build.ninja ]] || meson setup "$1" "$root" "-Dgpu_archs=$(local_archs)" "${unity[@]}" "${@:2}" >&2
}

# Adds the Python package to build/, which needs nothing of Python's without it.
configure_python() {
  configure "$root/build"
  need_python nanobind numpy pytest
  local python=$root/.venv/bin/python
  [[ -f $("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h ]] || need_packages python3-dev
  grep -q 'python-package' "$root/build/build.ninja" ||
    meson setup --reconfigure "$root/build" "$root" -Dpython=enabled "-Dinterpreter=$python" >&2
}

# DGL needs an older torch than .venv has, so it has an environment of its own, with the other peers.
conda=$root/build-dgl
need_dgl() {
  compgen -G "$conda/conda-meta/matplotlib-base-*.json" >/dev/null && return
  command -v micromamba >/dev/null || die "DGL is installed from conda-forge, which needs micromamba on the path"
  say "installing DGL and the other peers from conda-forge into build-dgl"
  micromamba create -y -q -p "$conda" -c conda-forge "python=$(python -c 'import sys; print("%d.%d" % sys.version_info[:2])')" \
    dgl=2.3 'pytorch=*=cpu*' 'torchdata<0.10' pytorch_geometric pytorch_sparse pytest scikit-learn matplotlib-base >&2
}

# pyg-lib would change how PyG behaves in the other environments. FBGEMM is built for this one's torch.
pyg_lib=$root/build-pyg-lib
need_pyg_lib() {
  compgen -G "$pyg_lib/lib/python*/site-packages/fbgemm_gpu_cpu-*.dist-info" >/dev/null && return
  command -v micromamba >/dev/null || die "pyg-lib is installed from conda-forge, which needs micromamba on the path"
  say "installing pyg-lib from conda-forge, and FBGEMM, into build-pyg-lib"
  micromamba create -y -q -p "$pyg_lib" -c conda-forge "python=$(python -c 'import sys; print("%d.%d" % sys.version_info[:2])')" \
    pyg-lib 'pytorch=2.7.*=cpu_generic*' pytorch_geometric pytest pip >&2
  "$pyg_lib/bin/python" -m pip install -q --disable-pip-version-check --no-deps fbgemm-gpu-cpu==1.2.0 >&2
}

# need_interpreter VERSION installs a bare Python, in a folder of its own.
need_interpreter() {
  [[ ! -x $root/build-python-$1/bin/python ]] || return 0
  say "installing Python $1 from conda-forge into build-python-$1"
  micromamba create -y -q -p "$root/build-python-$1" -c conda-forge "python=$1" python-gil >&2
}

# Every architecture, and each file alone. A kernel that spills registers to memory, or a missing include, fails it.
release=$root/build-release
configure_release() {
  configure "$release" -Dgpu_archs=all -Dptxsim:tests=false -Dunity=off \
    "-Dcuda_args=['--threads=0', '-Xptxas=--warn-on-spills,--warning-as-error']"
}

# build FOLDER [TARGETS]
build() {
  configure "$1"
  # A compiler takes about a gigabyte.
  local jobs
  jobs=$(awk -v cpus="$(nproc)" '/MemAvailable/ { n = int($2 / 1e6) + 1; print n < cpus ? n : cpus }' /proc/meminfo)
  ninja -C "$1" -j "$jobs" "${@:2}" | sed -u '/^ninja: \(Entering directory\|no work to do\)/d' >&2
}
