aggregate_example = executable('aggregate', 'aggregate.cpp', dependencies: featcache_dep)
embedding_example = []
if have_cuda
  embedding_example = executable('train_embedding', 'train_embedding.cu',
    cuda_args: cuda_args, link_language: 'cpp', dependencies: [featcache_dep, cudart])
endif
