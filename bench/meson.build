if have_cuda
  gpu_bench = executable('gpu_bench',
    'gpu/cusparse_spmm.cpp', 'gpu/inputs.cpp', 'gpu/main.cpp', 'gpu/plain_gather.cu', 'gpu/products.cpp',
    'gpu/reads.cpp', 'gpu/runner.cpp', 'gpu/sampling.cpp', 'gpu/steps.cpp',
    cuda_args: cuda_args, link_language: 'cpp', dependencies: [featcache_internal, cudart, cli11, json, dependency('dl')],
    override_options: ['optimization=1'])
endif

engine_bench = executable('engine_bench', 'engine_bench.cpp',
  include_directories: tool_headers, link_with: tools_common, dependencies: featcache_internal)

update_bench = executable('update_bench', 'update_bench.cpp',
  include_directories: tool_headers, link_with: tools_common, dependencies: [featcache_internal, rocksdb])

google_benchmark = dependency('benchmark', required: get_option('tests'), include_type: 'system')
if google_benchmark.found()
  # All that it times is in the library.
  kernel_bench = executable('kernel_bench', 'kernel_bench.cpp',
    dependencies: [featcache_internal, google_benchmark], override_options: ['optimization=1'])
endif
