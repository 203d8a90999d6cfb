#!/usr/bin/env bash
# Makes a bundle outside the checkout, and runs it on the simulator with no file of the builds in reach.
set -euo pipefail
root=$(dirname "$(dirname "$(realpath "$0")")")
# shellcheck source=scripts/setup.sh
source "$root/scripts/setup.sh"

work=$(mktemp -d "${TMPDIR:-/var/tmp}/featcache-XXXXXX")
trap 'rm -rf "$work"' EXIT
bundle="$work/a bundle"
"$root/scripts/bundle.sh" --python "$root/.venv/bin/python" "$bundle"
[[ $(du -sb "$bundle" | cut -f1) -lt 25000000 ]] || die "the bundle is larger than 25 MB"

kit=$work/kit
mkdir "$kit" && tar -C "$kit" -xzf "$bundle/kit.tar.gz"
needed=$(cd "$kit" && LD_LIBRARY_PATH=lib:lib/compiler ldd bin/* simulator/* python/featcache/*.so)
foreign=$(grep ' => ' <<<"$needed" | grep -vE ' => lib/|lib(c|m|dl|pthread|rt)\.so' || true)
[[ -z $foreign ]] || die "the bundle needs libraries that it does not hold: $foreign"

for library in "$kit"/lib/*.so*; do
  [[ ${library##*/} == libfeatcache* ]] || grep '^==== ' "$bundle/NOTICES" | grep -qF "${library##*/}" ||
    die "the bundle lacks the licence of ${library##*/}"
done

report=$work/report.jsonl
env -i PATH=/usr/bin:/bin TMPDIR="$work" PYTHON="$root/.venv/bin/python" "$bundle/run" --simulate "$report" >/dev/null || {
  cat "$report" >&2
  exit 1
}
python -m json.tool --json-lines "$report" >/dev/null
for text in 'simulated run' 'Verified' 'all-hit read' 'sweep_us' 'training step from the disk' 'gpu_cache' 'PASSED'; do
  grep -q "$text" "$report" || die "the bundle's report lacks '$text'"
done
