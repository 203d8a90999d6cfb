#!/usr/bin/env bash
# ./dev fuzz [SECONDS [PARSERS]]: libFuzzer on all at once, with ASan and UBSan. Its files stay in build-fuzz/.
set -euo pipefail
root=$(dirname "$(dirname "$(realpath "$0")")")
# shellcheck source=scripts/setup.sh
source "$root/scripts/setup.sh"

[[ ${1:-600} =~ ^[1-9][0-9]*$ ]] || die "usage: ./dev fuzz [SECONDS [npy|table|manifest|pickle|safetensors ...]]"
seconds=${1:-600}
parsers=("${@:2}")
[[ ${#parsers[@]} != 0 ]] || parsers=(npy table manifest pickle safetensors)
need_packages clang-19 libclang-rt-19-dev
configure "$root/build"
out=$root/build-fuzz
mkdir -p "$out"/{objects,npy,table,manifest,pickle,safetensors}

cd "$root"
sources=(tests/fuzz/*.cpp src/base/*.cpp src/io/file.cpp src/dataset/manifest.cpp src/formats/text/*.cpp
  src/formats/{json_file,npy_data,npy_header,pickle,python_literal,safetensors,stored_array,table_files,tensor_names}.cpp
  src/runtime/{array,buffer,copy,cuda_absent,decode_cpu,device,dtype,ids,layout,memory_account,pages,pool,row_format,rows_cpu}.cpp)
flags=(-std=c++20 -O1 -g1 "-fsanitize=fuzzer,address,undefined" -fno-sanitize-recover=all)
mkdir -p "$out/include"
sed 's/FEATCACHE_HAVE_CUDA 1/FEATCACHE_HAVE_CUDA 0/' build/src/build_config.h >"$out/include/build_config.h"
printf '%s\n' "${sources[@]}" | (cd "$out/objects" && xargs -P "$(nproc)" -I{} clang++-19 "${flags[@]}" -c "$root/{}" \
  -DHWY_COMPILE_ONLY_STATIC -I"$out/include" -I"$root/include" -I"$root/src" -I"$root/tests")
clang++-19 "${flags[@]}" "$out"/objects/*.o -lfmt -lhwy -lz -o "$out/fuzzer"

cd "$out"
printf "\x93NUMPY\1\0\x50\0%-80s0123456789ab" "{'descr': [('a', '>i2', (1,))], 'fortran_order': True, 'shape': (2, 3)}" >npy/record
printf "\x93NUMPY\2\0\x40\0\0\0%-64s0123456789ab" "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3)}" >npy/plain
printf '0Title\r\n# note\nid;"a ""b""";c\n1;0,5;NA\n2.0;1E+12;"x\ny"\n3;4;5\n' >table/seed
echo '{"format": "featcache-dataset", "version": 1, "num_nodes": 1, "num_edges": 0, "files": {"indptr": "a", "indices": "b"}}' >manifest/seed
printf '\x80\2}q\0(X\1\0\0\0acm\nf\nK\1\x85Rq\1(K\1h\0tbu.' >pickle/seed
printf '\x60\0\0\0\0\0\0\0%-96s0123' '{"a":{"dtype":"F16","shape":[2,1],"data_offsets":[0,4]},"__metadata__":{"b":"c"}}' >safetensors/seed
echo '{"weight_map": {"a": "b"}}' >safetensors/index
runs=()
for parser in "${parsers[@]}"; do
  FEATCACHE_FUZZ=$parser ./fuzzer "$parser" "-max_total_time=$seconds" -timeout=10 -malloc_limit_mb=256 \
    "-artifact_prefix=$parser-" 2>"$parser.log" &
  runs+=($!)
done
status=0
for index in "${!runs[@]}"; do
  wait "${runs[index]}" && lines=1 || lines=40 status=1
  say "${parsers[index]}: $(tail -n "$lines" "${parsers[index]}.log")"
done
exit $status
