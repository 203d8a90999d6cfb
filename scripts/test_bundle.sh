#!/usr/bin/env bash
# Makes a bundle outside the checkout, and runs it on the simulator with no file of the builds in reach.
set -euo pipefail
root=$(dirname "$(dirname "$(realpath "$0")")")
# shellcheck source=scripts/setup.sh
source "$root/scripts/setup.sh"

work=$(mktemp -d "${TMPDIR:-/var/tmp}/featcache-XXXXXX")
trap 'rm -rf "$work"' EXIT
bundle="$work/a bundle"
"$root/scripts/bundle.sh" "$bundle"
[[ $(du -sb "$bundle" | cut -f1) -lt 50000000 ]] || die "the bundle is larger than 50 MB"

needed=$(cd "$bundle" && LD_LIBRARY_PATH=lib:lib/compiler ldd bin/* simulator/*)
foreign=$(grep ' => ' <<<"$needed" | grep -vE ' => lib/|lib(c|m|dl|pthread|rt)\.so' || true)
[[ -z $foreign ]] || die "the bundle needs libraries that it does not hold: $foreign"

for library in "$bundle"/lib/*.so*; do
  [[ ${library##*/} == libfeatcache* ]] || grep '^==== ' "$bundle/NOTICES" | grep -qF "${library##*/}" ||
    die "the bundle lacks the licence of ${library##*/}"
done

env -i PATH=/usr/bin:/bin TMPDIR="$work" "$bundle/run" --simulate "$work/report.md" || {
  cat "$work/report.md" >&2
  exit 1
}
for text in 'simulated run' 'PASSED' 'all-hit read' 'cuda:0/knn_graph' 'Verified' 'gpu_cache'; do
  grep -q "$text" "$work/report.md" || die "the bundle's report lacks '$text'"
done
