aggregate_example = executable('aggregate', 'aggregate.cpp', dependencies: featcache_dep)
embedding_example = []
if have_cuda
  embedding_example = executable('train_embedding', 'train_embedding.cu',
    cuda_args: cuda_args, link_language: 'cpp', dependencies: [featcache_dep, cudart])
endif

trainers = []
eigen = dependency('eigen3', required: get_option('tests'), include_type: 'system')
if eigen.found()
  training_settings = {'dependencies': [featcache_dep, eigen], 'override_options': ['optimization=2']}
  training = static_library('training', 'training/dense.cpp', 'training/experiment.cpp', kwargs: training_settings)
  foreach name : ['gcn', 'graphsage', 'classify_graphs']
    trainers += executable(name, f'training/@name@.cpp', link_with: training, kwargs: training_settings)
  endforeach
endif
