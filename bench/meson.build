if have_cuda
  gpu_bench = executable('gpu_bench', 'gpu_bench.cpp', 'cusparse_spmm.cpp', 'plain_gather.cu',
    cuda_args: cuda_args, link_language: 'cpp', dependencies: [featcache_internal, cudart, dependency('dl')])
endif

update_bench = executable('update_bench', 'update_bench.cpp',
  include_directories: tool_headers, link_with: tools_common, dependencies: [featcache_internal, rocksdb])
