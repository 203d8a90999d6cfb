#!/usr/bin/env bash
# Builds a trainer outside the checkout, as users do.
#
#   test_install.sh BUILD          against an installation of that build, with plain g++ and with CMake
#   test_install.sh --subproject   with featcache as a Meson subproject
set -euo pipefail
root=$(dirname "$(dirname "$(realpath "$0")")")
# shellcheck source=scripts/setup.sh
source "$root/scripts/setup.sh"

[[ $# == 1 ]] || die "usage: test_install.sh BUILD | --subproject"
[[ $1 == --subproject ]] || built=$(realpath "$1")
work=$(mktemp -d "${TMPDIR:-/var/tmp}/featcache-XXXXXX")
trap 'rm -rf "$work"' EXIT
export LC_ALL=C
unset LD_LIBRARY_PATH # Meson points it at the build.
cd "$work"
cp "$root"/tests/install/{CMakeLists.txt,meson.build} .
cp "$root/examples/aggregate.cpp" trainer.cpp

# check TRAINER PROGRAM
check() {
  env -i "$2" generate graph --nodes 2000 --force >/dev/null
  [[ $(env -i "$1" graph) == *'host_cache: '* ]] || die "$1 did not train"
  [[ $(env -i "$1" absent 2>&1) == *absent* ]] || die "$1 did not catch the library's error"
}

if [[ $1 == --subproject ]]; then
  mkdir subprojects
  ln -s "$root" subprojects/featcache
  need_python meson
  # Unoptimised, as the compiler then keeps unused functions, which must not call the kernels that this build lacks.
  meson setup out --force-fallback-for=featcache --buildtype=plain -Dfeatcache:cuda=disabled >log || die "$(cat log)"
  build out
  check out/trainer out/subprojects/featcache/tools/featcache
  exit
fi

meson install -C "$built" --no-rebuild --skip-subprojects --quiet --destdir "$work/root"
libraries=$(dirname "$(find "$work/root" -name libfeatcache.so)")
program=$(find "$work/root" -name featcache -type f)
[[ $(ldd "$program" "$program-bench") != *"$built"* ]] || die "the installed programs use the build's files"

read -ra flags <<<"$(PKG_CONFIG_SYSROOT_DIR=$work/root PKG_CONFIG_LIBDIR=$libraries/pkgconfig PKG_CONFIG_ALLOW_SYSTEM_LIBS=1 \
  PKG_CONFIG_ALLOW_SYSTEM_CFLAGS=1 pkg-config --cflags --libs featcache)"
g++ -std=c++20 -Wall -Wextra -Wpedantic -Werror trainer.cpp "${flags[@]}" "-Wl,-rpath,$libraries" -o plain
[[ $(readelf -d plain) == *'[libfeatcache.so.'[0-9]* ]] || die "the library has no version"
check ./plain "$program"

# The guide's program must learn. Its commands are those above.
# shellcheck disable=SC2016
sed -n '/^```cpp$/,/^```$/{/^```/!p}' "$root/docs/guides/cpp-trainer.md" >guide.cpp
g++ -std=c++20 -Wall -Wextra -Werror guide.cpp "${flags[@]}" "-Wl,-rpath,$libraries" -o guide
env -i "$program" generate demo --nodes 20000 --width 16 >/dev/null
env -i ./guide | awk '{ loss[NR] = $4 } END { exit !(NR == 3 && loss[3] < loss[1]) }' || die "the guide's trainer did not learn"

# A view of a temporary array builds with a warning. Handing one to a call gets none.
compile_line() {
  echo "#include <featcache/featcache.h>
    namespace fc = featcache; void use(fc::Feature& rows, const fc::Array& ids) { $1; }" |
    g++ -std=c++20 -fsyntax-only -x c++ "-I$root/include" - 2>&1
}
warnings=$(compile_line 'fc::ArrayView view = rows.read(ids);
  view = rows.read(ids);
  rows.update(ids, rows.read(ids)); view = ids') || die "$warnings"
[[ $(grep -c 'warning: .*outlives this temporary' <<<"$warnings") == 2 ]] || die "dangling views got these warnings: $warnings"

# Another package may have loaded the runtime of an earlier CUDA 12. These are the calls that we know came later.
newer=$(nm -D --undefined-only "$libraries/libfeatcache.so" | grep -E ' U cuda(StreamGetDevice|Library|Memcpy(3D)?Batch)' || true)
[[ -z $newer ]] || die "the library would not load beside an older CUDA runtime, as it needs $newer"

{ cmake -S . -B cmake -G Ninja "-Dfeatcache_DIR=$libraries/cmake/featcache" && cmake --build cmake; } >log || die "$(cat log)"
check cmake/trainer "$program"

# Names without their arguments. Inline functions are exported only where the compiler happened to keep a copy.
names() { nm -DC --defined-only "$1" | sed -n 's/^[0-9a-f]* T featcache::\([^[(]*\).*/\1/p' | sort -u; }
diff -u "$root/tests/install/exported.txt" <(names "$libraries/libfeatcache.so") || die "the exported functions have changed"
others=$(nm -DC --defined-only "$libraries/libfeatcache.so" | cut -c20- | grep -vE '^(typeinfo (name )?for )?featcache::' || true)
[[ -z $others ]] || die "the library exports names that are not its own: $others"
for name in $(comm -13 "$root/tests/install/exported.txt" <(names "$libraries/featcache/libfeatcache-internal.so") | grep -v ::); do
  ! grep -qE "^[^ /].* $name\(.*[;,]$" "$root"/include/featcache/*.h || die "$name is public, but not in packaging/exports.map"
done
