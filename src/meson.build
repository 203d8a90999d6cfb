# Each folder uses only those before it.
host_sources = {
  'base': [
    'limits.cpp', 'named_descriptor.cpp', 'numa.cpp', 'own_descriptor.cpp', 'process.cpp', 'progress.cpp',
    'serial_queue.cpp', 'text.cpp', 'thread_affinity.cpp', 'thread_pool.cpp', 'threads.cpp', 'trace.cpp',
  ],
  'runtime': [
    'array.cpp', 'buffer.cpp', 'copy.cpp', 'device.cpp', 'dtype.cpp', 'encode.cpp', 'float_arrays.cpp', 'ids.cpp',
    'layout.cpp', 'lease.cpp', 'mapped_rows.cpp', 'memory_account.cpp', 'operation.cpp', 'pages.cpp', 'pool.cpp',
    'row_format.cpp', 'shared_memory.cpp', 'sorted_ids.cpp',
  ],
  'io': [
    'disk.cpp', 'disk_queue.cpp', 'disk_speed.cpp', 'elevator.cpp', 'file.cpp', 'mapped_file.cpp', 'pread_reader.cpp',
    'row_reader.cpp', 'spilled_runs.cpp', 'staging.cpp', 'uring_reader.cpp',
  ],
  'formats': [
    'archived_array.cpp', 'json_file.cpp', 'npy_data.cpp', 'npy_header.cpp', 'pickle.cpp', 'python_literal.cpp',
    'safetensors.cpp', 'stored_array.cpp', 'table_files.cpp', 'tensor_names.cpp', 'yaml_file.cpp', 'zip_archive.cpp',
  ],
  'formats/text': [
    'cells.cpp', 'dates.cpp', 'records.cpp', 'table_layout.cpp', 'text_stream.cpp', 'text_table.cpp',
  ],
  'storage': [
    'compact.cpp', 'file_source.cpp', 'folder_group.cpp', 'folder_source.cpp', 'joined_files.cpp', 'key_source.cpp',
    'memory_source.cpp', 'new_table_file.cpp', 'quantized_writer.cpp', 'row_writer.cpp', 'update_folder.cpp',
    'update_overlay.cpp',
  ],
  'storage/write_back': [
    'spill_file.cpp', 'unflushed_rows.cpp',
  ],
  'storage/rocks': [
    'database.cpp', 'database_steps.cpp', 'description.cpp', 'folder.cpp', 'joint_changes.cpp', 'key_reader.cpp',
    'log_guard.cpp', 'progress.cpp', 'settings.cpp', 'shared_jobs.cpp', 'update_entries.cpp', 'write_buffers.cpp',
  ],
  'table': [
    'at_exit.cpp', 'device_tier.cpp', 'host_tier.cpp', 'kv_keys.cpp', 'memory_feature.cpp', 'prefetch.cpp',
    'request.cpp', 'stored_features.cpp', 'table.cpp', 'tier.cpp', 'tier_hints.cpp', 'update_queue.cpp',
    'update_request.cpp', 'update_watch.cpp',
  ],
  'cache': [
    'ageing.cpp', 'cache_layout.cpp', 'capacity.cpp', 'feature_store.cpp', 'shadow_sets.cpp',
  ],
  'cache/plan': [
    'lap.cpp', 'read_planner.cpp', 'window.cpp',
  ],
  'cache/host': [
    'cache_fill.cpp', 'host_cache.cpp', 'host_slots.cpp', 'row_pool.cpp', 'scan.cpp', 'scanned_rows.cpp',
    'slot_lending.cpp', 'slot_table.cpp', 'slot_write_back.cpp', 'upcoming_uses.cpp',
  ],
  'cache/shared': [
    'shared_cache.cpp', 'shared_rows.cpp',
  ],
  'cache/gpu': [],
  'pack': [
    'hot_rows.cpp', 'pack.cpp', 'pack_file.cpp', 'pack_index.cpp', 'pack_writer.cpp', 'packed_batch.cpp',
  ],
  'graph': [
    'adjacency.cpp', 'batching.cpp', 'degrees.cpp', 'edge_list.cpp', 'graph.cpp', 'grouping.cpp',
    'hetero_graph.cpp', 'self_loops.cpp', 'time_order.cpp',
  ],
  'sampling': [
    'edge_drawer.cpp', 'graph_paging.cpp', 'random_walks.cpp', 'sample.cpp', 'sample_checks.cpp', 'sample_cpu.cpp',
    'subgraph.cpp', 'typed_plan.cpp', 'typed_sampler.cpp',
  ],
  'ops': [
    'aggregation.cpp', 'edge_softmax.cpp', 'gcn_norm.cpp', 'knn.cpp', 'knn_cpu.cpp', 'operands.cpp', 'readout.cpp',
    'sddmm.cpp', 'sorted_entries.cpp', 'sparse_bmm.cpp', 'spmm.cpp',
  ],
  'embedding': [
    'checkpoints.cpp', 'device_step.cpp', 'embedding_bag.cpp', 'gradient.cpp', 'host_step.cpp', 'id_runs.cpp',
    'optimizer_state.cpp', 'sparse_optimizer.cpp', 'trained_table.cpp', 'upcoming_step.cpp',
  ],
  'passes': [
    'edges_by_source.cpp', 'propagate.cpp', 'quantize.cpp', 'table_pass.cpp',
  ],
  'loader': [
    'batch_delivery.cpp', 'batch_features.cpp', 'batch_sampler.cpp', 'fed_pipeline.cpp', 'hetero_loader.cpp',
    'loader.cpp', 'loader_options.cpp', 'packed_requests.cpp', 'pipeline.cpp', 'schedule.cpp', 'typed_batches.cpp',
  ],
  'dataset': [
    'dataset.cpp', 'dataset_writer.cpp', 'generate.cpp', 'hetero_dataset.cpp', 'manifest.cpp', 'shard.cpp',
  ],
  'dataset/import': [
    'edge_doubts.cpp', 'edge_reader.cpp', 'edge_sort.cpp', 'edge_spool.cpp', 'elements.cpp', 'features.cpp',
    'graphbolt.cpp', 'import.cpp', 'name_table.cpp', 'node_columns.cpp', 'node_import.cpp', 'node_table.cpp',
    'node_values.cpp', 'nodes.cpp', 'ogb.cpp', 'parquet.cpp', 'processed.cpp', 'published.cpp', 'sparse_matrix.cpp',
    'splits.cpp', 'tu.cpp', 'workspace.cpp',
  ],
  'dataset/import/typed': [
    'attribute.cpp', 'own_tables.cpp', 'schema.cpp', 'times.cpp', 'typed_import.cpp',
  ],
}
cuda_sources = {
  'runtime': [
    'cuda.cpp', 'cuda_error.cpp', 'cuda_probe.cu', 'cuda_streams.cpp', 'cuda_thread.cpp', 'decode_cuda.cu',
    'rows_cuda.cu', 'scan_sort.cu',
  ],
  'cache/gpu': [
    'device_slot_table.cpp', 'gpu_cache.cpp', 'gpu_cache_reads.cu', 'gpu_cache_upkeep.cu',
  ],
  'graph': [
    'graph_steps.cu',
  ],
  'sampling': [
    'bounded_hops_cuda.cu', 'number_sources_cuda.cu', 'race_cuda.cu', 'sample_cuda.cu', 'sample_steps.cu',
  ],
  'ops': [
    'edge_softmax_cuda.cu', 'knn_cuda.cu', 'ops_steps.cu', 'sddmm_cuda.cu', 'spmm_cuda.cu',
  ],
  'embedding': [
    'step_cuda.cu',
  ],
}
sources_without_cuda = {'runtime': ['cuda_absent.cpp'], 'cache/gpu': ['gpu_cache_absent.cpp']}
# These include themselves once for each instruction set, so a unity build cannot join them.
highway_sources = files(
  'runtime/decode_cpu.cpp', 'runtime/rows_cpu.cpp', 'cache/host/slot_search.cpp', 'ops/edge_softmax_cpu.cpp',
  'ops/knn_pairs_cpu.cpp', 'ops/sddmm_cpu.cpp', 'ops/spmm_cpu.cpp', 'embedding/step_cpu.cpp',
)

configure_file(output: 'build_config.h', configuration: {
  'FEATCACHE_VERSION': '"@0@"'.format(meson.project_version()),
  'FEATCACHE_HAVE_CUDA': have_cuda ? 1 : 0,
  'FEATCACHE_GPU_ARCHS': '"@0@"'.format(','.join(archs)),
  'FEATCACHE_CUDA_CODE': '"@0@"'.format(', '.join(cuda_code)),
})

# The kernels keep vectors in arrays, which needs a size that is known when compiling. x86 without AVX2 gets
# Highway's baseline, as each further copy costs build time.
highway_targets = '-DHWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_RVV)'

public_headers = declare_dependency(include_directories: '../include', dependencies: dependency('threads'))
internal_headers = include_directories('.')
highway = libraries['libhwy']

library_deps = [cudart, dependency('threads')]
foreach name : ['fmt', 'libhwy', 'libhwy-contrib', 'liburing', 'libzip', 'nanoflann', 'nlohmann_json', 'rocksdb', 'yaml-cpp', 'zlib']
  library_deps += libraries[name]
endforeach
# Bound lazily, calls would go to a CUDA runtime that is loaded later, such as torch's, which lacks our kernels.
library_link_args = ['-Wl,-z,now']

compilation = {
  'include_directories': internal_headers,
  # Samples and distances must have the same bits everywhere, so multiply-adds are fused only where the code says so.
  'cpp_args': [highway_targets, '-fno-semantic-interposition', '-ffp-contract=off'],
  'cuda_args': [cuda_args, '--fmad=false'],
  'dependencies': [public_headers, library_deps],
  'pic': true,
  'build_by_default': false,
}
highway_part = static_library('highway_part', highway_sources, override_options: ['unity=off'], kwargs: compilation)
library_objects = [highway_part.extract_all_objects(recursive: false)]
# A target for each folder, so that a unity build mixes the private names of no two folders.
foreach folder, names : host_sources
  sources = []
  foreach name : names + (have_cuda ? cuda_sources : sources_without_cuda).get(folder, [])
    sources += folder / name
  endforeach
  part = static_library(folder.underscorify() + '_part', sources, kwargs: compilation)
  library_objects += part.extract_all_objects(recursive: false)
endforeach

# For this project's own programs, Python module and tests. It has the objects of libfeatcache, but hides nothing.
internal_lib = shared_library('featcache-internal', objects: library_objects,
  # nvcc would link its static runtime, and knows no sanitisers.
  link_language: 'cpp',
  dependencies: [public_headers, library_deps],
  link_args: library_link_args,
  install: true, install_dir: private_folder, install_rpath: cuda_libraries,
)
featcache_internal = declare_dependency(link_with: internal_lib, include_directories: internal_headers,
  dependencies: [public_headers, fmt])
