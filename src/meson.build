sources = files(
  'core/array.cpp',
  'core/buffer.cpp',
  'core/copy.cpp',
  'core/device.cpp',
  'core/dtype.cpp',
  'core/float_arrays.cpp',
  'core/ids.cpp',
  'core/layout.cpp',
  'core/lease.cpp',
  'core/operation.cpp',
  'core/pages.cpp',
  'core/process.cpp',
  'core/rows_cpu.cpp',
  'core/serial_queue.cpp',
  'core/sorted_ids.cpp',
  'core/threads.cpp',
  'core/trace.cpp',
  'io/disk_speed.cpp',
  'io/file.cpp',
  'io/json_file.cpp',
  'io/npy_data.cpp',
  'io/npy_header.cpp',
  'io/pread_reader.cpp',
  'io/python_literal.cpp',
  'io/row_reader.cpp',
  'io/sweep.cpp',
  'io/uring_reader.cpp',
  'store/cache_layout.cpp',
  'store/capacity.cpp',
  'store/close_at_exit.cpp',
  'store/compact.cpp',
  'store/device_tier.cpp',
  'store/disk_feature.cpp',
  'store/feature_store.cpp',
  'store/gpu_cache.cpp',
  'store/host_cache.cpp',
  'store/host_tier.cpp',
  'store/kv_feature.cpp',
  'store/memory_feature.cpp',
  'store/rocks/database.cpp',
  'store/rocks/description.cpp',
  'store/rocks/folder.cpp',
  'store/rocks/key_reader.cpp',
  'store/rocks/progress.cpp',
  'store/rocks/settings.cpp',
  'store/row_pool.cpp',
  'store/slot_search.cpp',
  'store/slot_table.cpp',
  'store/sweep_planner.cpp',
  'store/tier.cpp',
  'store/tier_hints.cpp',
  'store/upcoming_uses.cpp',
  'store/update.cpp',
  'store/update_folder.cpp',
  'store/update_queue.cpp',
  'store/update_watch.cpp',
  'store/window.cpp',
  'graph/adjacency.cpp',
  'graph/batching.cpp',
  'graph/degrees.cpp',
  'graph/edge_list.cpp',
  'graph/graph.cpp',
  'graph/grouping.cpp',
  'graph/sample.cpp',
  'graph/sample_checks.cpp',
  'graph/sample_cpu.cpp',
  'graph/self_loops.cpp',
  'ops/aggregation.cpp',
  'ops/edge_softmax.cpp',
  'ops/edge_softmax_cpu.cpp',
  'ops/gcn_norm.cpp',
  'ops/knn.cpp',
  'ops/knn_cpu.cpp',
  'ops/knn_pairs_cpu.cpp',
  'ops/operands.cpp',
  'ops/readout.cpp',
  'ops/sddmm.cpp',
  'ops/sddmm_cpu.cpp',
  'ops/sorted_entries.cpp',
  'ops/sparse_bmm.cpp',
  'ops/spmm.cpp',
  'ops/spmm_cpu.cpp',
  'loader/batch_maker.cpp',
  'loader/loader.cpp',
  'dataset/dataset.cpp',
  'dataset/dataset_writer.cpp',
  'dataset/generate.cpp',
  'dataset/import.cpp',
  'dataset/manifest.cpp',
)
if have_cuda
  sources += files(
    'core/cuda.cpp',
    'core/cuda_error.cpp',
    'core/cuda_probe.cu',
    'core/rows_cuda.cu',
    'core/scan_sort.cu',
    'store/device_slot_table.cpp',
    'store/gpu_cache_kernels.cu',
    'graph/graph_steps.cu',
    'graph/number_sources_cuda.cu',
    'graph/race_cuda.cu',
    'graph/sample_cuda.cu',
    'ops/edge_softmax_cuda.cu',
    'ops/knn_cuda.cu',
    'ops/ops_steps.cu',
    'ops/sddmm_cuda.cu',
    'ops/spmm_cuda.cu',
  )
else
  sources += files('core/cuda_absent.cpp')
endif

configure_file(output: 'build_config.h', configuration: {
  'FEATCACHE_VERSION': '"@0@"'.format(meson.project_version()),
  'FEATCACHE_HAVE_CUDA': have_cuda ? 1 : 0,
  'FEATCACHE_GPU_ARCHS': '"@0@"'.format(','.join(archs)),
  'FEATCACHE_CUDA_CODE': '"@0@"'.format(', '.join(cuda_code)),
})

# The kernels keep vectors in arrays, which needs a size that is known when compiling. x86 without AVX2 gets scalar
# code, as each further copy costs build time.
highway_targets = '-DHWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_RVV)'

public_headers = include_directories('../include')
internal_headers = include_directories('.')
threads = dependency('threads')
highway = dependency('libhwy', include_type: 'system')

featcache_lib = library('featcache', sources,
  include_directories: [public_headers, internal_headers],
  # Samples and distances must have the same bits everywhere, so multiply-adds are fused only where the code says so.
  cpp_args: [highway_targets, '-fno-semantic-interposition', '-ffp-contract=off'],
  cuda_args: [cuda_args, '--fmad=false'],
  # nvcc would link its static runtime, and knows no sanitisers.
  link_language: 'cpp',
  dependencies: [
    cudart, fmt, highway, json, rocksdb, threads,
    dependency('liburing', version: '>=2.2', include_type: 'system'),
    dependency('nanoflann', include_type: 'system'),
    dependency('libhwy-contrib', include_type: 'system'),
  ],
  # Bound lazily, calls would go to a CUDA runtime that is loaded later, such as torch's, which lacks our kernels.
  link_args: '-Wl,-z,now',
  kwargs: installation,
)
if not get_option('wheel')
  install_subdir('../include/featcache', install_dir: get_option('includedir'))
endif

featcache_dep = declare_dependency(link_with: featcache_lib, include_directories: public_headers, dependencies: threads)
meson.override_dependency('featcache', featcache_dep)
# For this project's own programs and tests.
featcache_internal = declare_dependency(include_directories: internal_headers, dependencies: [featcache_dep, fmt])
