test_headers = include_directories('.', '../tools')
rapidcheck = meson.get_compiler('cpp').find_library('rapidcheck', has_headers: 'rapidcheck.h')
test_deps = [featcache_internal, gtest, dependency('gmock', include_type: 'system'), rapidcheck]
# Tests spend their time in the library, and compile much faster like this.
quick = ['optimization=0']
unchecked = get_option('b_sanitize').contains('undefined') ? ['-fno-sanitize=undefined'] : []
test_settings = {'protocol': 'gtest', 'timeout': 1800}

test_support = static_library('test_support',
  'support/file_faults.cpp', 'support/graphs.cpp', 'support/processes.cpp', 'support/readers.cpp',
  'support/reference.cpp', 'support/table_kinds.cpp', 'support/tables.cpp', 'support/traces.cpp',
  include_directories: test_headers, dependencies: [test_deps, rocksdb], override_options: ['optimization=1'])

# Linked into both programs below, which differ in what support/target.h gives them.
on_every_device = static_library('on_every_device',
  'support/stacks.cpp', 'storage/kv_feature_test.cpp', 'storage/row_writer_test.cpp',
  'table/coherence_test.cpp', 'table/conformance_test.cpp', 'table/model_test.cpp', 'table/soak_test.cpp',
  'table/update_test.cpp', 'cache/cache_test.cpp', 'cache/drift_test.cpp', 'cache/feature_store_test.cpp', 'cache/plan/lookahead_test.cpp',
  'cache/shared/shared_cache_test.cpp',
  'graph/batching_test.cpp', 'graph/graph_test.cpp', 'sampling/sample_test.cpp', 'sampling/sampling_methods_test.cpp',
  'sampling/typed_sample_test.cpp',
  'embedding/optimizer_test.cpp', 'ops/aggregation_test.cpp', 'ops/edges_test.cpp', 'ops/gradient_test.cpp', 'ops/knn_test.cpp',
  'ops/quantized_test.cpp', 'passes/propagate_test.cpp', 'table/table_kinds_test.cpp',
  'ops/sparse_bmm_test.cpp', 'ops/spmm_test.cpp', 'ops/training_test.cpp',
  'loader/loader_test.cpp', 'loader/packed_test.cpp', 'loader/refresh_test.cpp', 'loader/store_loader_test.cpp',
  'table/racing_test.cpp',
  include_directories: test_headers, dependencies: test_deps, override_options: quick, cpp_args: unchecked)

host_tests = executable('host_tests',
  'host_main.cpp', 'base/limits_test.cpp', 'base/numa_test.cpp', 'base/serial_queue_test.cpp', 'base/threads_test.cpp',
  'runtime/array_test.cpp', 'runtime/floats_test.cpp', 'io/disk_test.cpp', 'io/elevator_test.cpp',
  'formats/npy_test.cpp', 'formats/parsers_test.cpp', 'formats/safetensors_test.cpp', 'fuzz/parsers.cpp',
  'storage/disk_feature_test.cpp', 'storage/durability_test.cpp', 'storage/log_guard_test.cpp',
  'storage/joined_files_test.cpp', 'storage/update_folder_test.cpp', 'table/fork_test.cpp', 'table/update_queue_test.cpp',
  'cache/capacity_test.cpp', 'cache/host/slot_table_test.cpp', 'cache/plan/lap_test.cpp',
  'cache/plan/read_planner_test.cpp', 'cache/host/scan_test.cpp', 'cache/plan/window_test.cpp', 'loader/pipeline_test.cpp', 'pack/pack_files_test.cpp',
  'cache/shared/shared_processes_test.cpp',
  'sampling/graph_paging_test.cpp', 'storage/spill_file_test.cpp', 'embedding/checkpoint_test.cpp',
  'embedding/keys_test.cpp', 'embedding/write_back_test.cpp',
  'dataset/dataset_test.cpp', 'dataset/edge_sort_test.cpp', 'tools/levers_test.cpp', 'tools/verifier_test.cpp',
  objects: on_every_device.extract_all_objects(recursive: false), link_with: [test_support, bench_parts],
  include_directories: test_headers, dependencies: [test_deps, highway, rocksdb], override_options: quick, cpp_args: unchecked)
# A forked child has none of its parent's threads. If glibc unmapped their stacks, ASan would take whatever is mapped
# there next for their frames. So it gets room to keep them all.
forks_under_asan = not get_option('b_sanitize').contains('address') ? {} : {
  'GLIBC_TUNABLES': 'glibc.pthread.stack_cache_size=4294967296',
  'LSAN_OPTIONS': 'suppressions="@0@"'.format(meson.current_source_dir() / 'lsan_suppressions.txt'),
}
test('host', host_tests, args: '--gtest_filter=-ReadPlanner.*:*RandomWork.*', env: forks_under_asan, kwargs: test_settings)
# Each of these takes over five minutes under ThreadSanitizer, so it runs beside the others.
test('host_planner', host_tests, args: '--gtest_filter=ReadPlanner.*', kwargs: test_settings)
test('host_model', host_tests, args: '--gtest_filter=*RandomWork.*', kwargs: test_settings)
test('host_many_kills', host_tests, args: '--gtest_filter=WriteBack.AKill*', env: {'FEATCACHE_TEST_KILLS': '500'},
  suite: 'full', kwargs: test_settings)
test('host_scalar', host_tests, args: '--gtest_filter=Aggregation.*:EdgeSoftmax.*:Knn.*:Optimizers.*:Quantized.*:Sddmm.*:Spmm.*',
  env: {'FEATCACHE_TEST_SCALAR': '1'}, kwargs: test_settings)
whole_bunny = {'args': '--gtest_filter=*Bunny', 'env': {'FEATCACHE_TEST_WHOLE_BUNNY': '1'}, 'suite': 'full', 'timeout': 900}
test('host_whole_bunny', host_tests, kwargs: whole_bunny)

# A sanitiser has an operator new of its own.
if get_option('b_sanitize') == 'none'
  out_of_memory_tests = executable('out_of_memory_tests', 'out_of_memory_test.cpp',
    link_with: test_support, include_directories: test_headers, override_options: quick,
    dependencies: [test_deps, dependency('gtest', main: true, include_type: 'system')])
  test('out_of_memory', out_of_memory_tests, kwargs: test_settings)
endif

# ptxsim stands in for this version of the runtime only.
simulator = []
simulator_path = ''
simulator_tests = []
simulator_headers = []
if have_cuda and meson.get_compiler('cuda').version().startswith('13.')
  ptxsim = subproject('ptxsim')
  simulator_lib = ptxsim.get_variable('ptxsim_lib')
  simulator_path = simulator_lib.full_path()
  simulator_tests = ['cache/gpu/busy_streams_test.cpp', 'embedding/device_step_test.cpp',
    'runtime/counts_test.cpp', 'runtime/devices_test.cpp']
  simulator_headers = ptxsim.get_variable('ptxsim_headers')
  # A test that depended on the library itself would have it on its LD_LIBRARY_PATH, and never see a real GPU.
  simulator = custom_target(output: 'simulator.stamp', depends: simulator_lib, command: ['touch', '@OUTPUT@'])
endif

configure_file(output: 'test_paths.h', configuration: {
  'SIMULATOR_PATH': f'"@simulator_path@"',
  'FEATCACHE_PATH': '"@0@"'.format(featcache_cli.full_path()),
  'BENCH_PATH': '"@0@"'.format(featcache_bench.full_path()),
  'EXAMPLES_PATH': '"@0@"'.format(fs.parent(aggregate_example.full_path())),
  'STORED_PATH': '"@0@"'.format(meson.current_source_dir() / 'stored'),
  'GPU_ARCHS': ','.join(archs),
  'GRAPHS_PATH': '"@0@"'.format(meson.project_source_root() / '..' / 'shared' / 'data'),
})

program_tests = executable('program_tests', 'tools/program_test.cpp', 'tools/trainers_test.cpp',
  link_with: test_support, include_directories: test_headers, override_options: quick,
  dependencies: [test_deps, json, dependency('gtest', main: true, include_type: 'system')])
test('programs', program_tests, args: '--gtest_filter=-Slow*', kwargs: test_settings,
  depends: [featcache_cli, featcache_bench, aggregate_example, embedding_example, trainers, simulator])
test('accuracy', program_tests, args: '--gtest_filter=Slow*', suite: 'full', kwargs: test_settings,
  depends: [featcache_cli, trainers])
small_kernel_bench = ['--small', '--benchmark_min_time=0']
test('kernel_bench_runs', kernel_bench, args: small_kernel_bench, timeout: 300)
test('engine_bench_runs', engine_bench, args: ['--tables', '2', '--updates'], timeout: 300)
test('update_bench_runs', update_bench, args: ['--rows', '2000', '--repeats', '1'], timeout: 300)
if get_option('b_sanitize') == 'none'
  test('install', find_program('../scripts/test_install.sh'), args: meson.project_build_root(), timeout: 300,
    depends: [featcache_lib, featcache_cli, featcache_bench, python.found() ? python_package : []])
endif

if have_cuda
  gpu_tests = executable('gpu_tests',
    'gpu_main.cpp', 'support/gpu.cpp', 'cache/gpu/gpu_cache_test.cpp', 'cache/gpu/gpu_update_test.cpp',
    'runtime/lease_kernel_test.cu', 'ops/capture_test.cpp', 'ops/parity_test.cpp', simulator_tests,
    objects: on_every_device.extract_all_objects(recursive: false), link_with: test_support,
    cuda_args: cuda_args, link_language: 'cpp',
    include_directories: test_headers, dependencies: [test_deps, cudart, simulator_headers], override_options: quick)
  # A seed makes the simulator pre-empt warps at random, which shows races between them. A real GPU ignores it.
  test('gpu', gpu_tests, depends: simulator, env: {'PTXSIM_SEED': '1'}, priority: 1, kwargs: test_settings)
  test('gpu_whole_bunny', gpu_tests, depends: simulator, priority: 1, kwargs: whole_bunny)
endif

if simulator_path != ''
  # With seed 0, each warp runs until it must wait.
  foreach seed : [0, 2, 3, 4, 5, 6]
    test(f'gpu_seed_@seed@', gpu_tests, args: '--gtest_brief=1', depends: simulator, timeout: 900,
      env: {'LD_PRELOAD': simulator_path, 'PTXSIM_SEED': seed.to_string(), 'RC_PARAMS': f'seed=1@seed@ max_success=5'},
      suite: 'full')
  endforeach
  test('gpu_sharded', gpu_tests, args: '--gtest_filter=Devices.*IsExplained*', depends: simulator,
    env: {'GTEST_TOTAL_SHARDS': '2', 'GTEST_SHARD_INDEX': '1'}, timeout: 300)
  test('gpu_kernel_bench_runs', kernel_bench, args: [small_kernel_bench, '--benchmark_filter=cuda'], depends: simulator,
    env: {'LD_PRELOAD': simulator_path}, timeout: 300)
  test('gpu_bench_results', gpu_bench, args: '--check', depends: simulator, env: {'LD_PRELOAD': simulator_path}, timeout: 300)
endif

if python.found()
  python_settings = {'timeout': 1800, 'priority': 2}
  python_needs = [python_package, featcache_cli, featcache_bench]
  # torch is installed without bytecode, and starts several times slower if it may not keep any.
  python_env = {'PYTHONPATH': meson.project_build_root() / 'python', 'FEATCACHE_PROGRAM': featcache_cli.full_path(),
    'PYTHONDONTWRITEBYTECODE': '', 'OMP_NUM_THREADS': '1'}
  pytest = ['-m', 'pytest', '-q', '--junitxml']
  folder = meson.current_source_dir() / 'python'
  test('python', python, args: [pytest, 'python.junit.xml', folder], env: python_env, depends: python_needs,
    kwargs: python_settings)
  test('python_accuracy', python,
    args: [pytest, 'python_accuracy.junit.xml', folder / 'adapters/test_quantized.py', '-k', 'pubmed'], suite: 'full',
    env: python_env + {'FEATCACHE_TEST_ACCURACY': '1'}, depends: python_needs, kwargs: python_settings)
  if simulator_path != ''
    driver_stub = shared_library('cuda', 'python/driver_stub.cpp', soversion: '1', override_options: ['b_lundef=false'])
    test('python_simulated', python,
      args: [pytest, 'python_simulated.junit.xml', folder, '-k', 'not (adapters or importing) or test_cuda_'],
      env: python_env + {'LD_PRELOAD': driver_stub.full_path() + ':' + simulator_path, 'PTXSIM_DEVICES': ','.join([archs[0], archs[0]])},
      depends: [python_needs, simulator, driver_stub], kwargs: python_settings)
  endif
endif
