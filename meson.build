project('featcache', 'cpp',
  version: '0.1.0',
  meson_version: '>=1.12',
  default_options: ['buildtype=release', 'b_ndebug=if-release', 'warning_level=2', 'cpp_std=c++20', 'cuda_std=c++20'],
)

have_cuda = add_languages('cuda', required: get_option('cuda'), native: false)

fmt = dependency('fmt', version: '>=9', include_type: 'system')
json = dependency('nlohmann_json', include_type: 'system')
cudart = []
archs = get_option('gpu_archs')
cuda_args = []
cuda_code = []
if have_cuda
  # Linked shared, so that tests can preload another runtime.
  cudart = dependency('cuda', modules: ['cudart'], include_type: 'system')
  if archs.length() == 0
    error('gpu_archs is empty; name at least one compute capability, such as 80')
  endif
  foreach arch : archs
    cuda_args += f'-gencode=arch=compute_@arch@,code=sm_@arch@'
    cuda_code += f'sm_@arch@'
  endforeach
  last = archs[0]
  foreach arch : archs
    last = arch.to_int() > last.to_int() ? arch : last
  endforeach
  cuda_args += f'-gencode=arch=compute_@last@,code=compute_@last@'
  cuda_code += f'PTX for @last@ and later'
endif

subdir('src')
subdir('tools')
subdir('examples')
subdir('bench')

gtest = dependency('gtest', required: get_option('tests'), include_type: 'system')
if gtest.found()
  subdir('tests')
endif

summary({'CUDA': have_cuda ? ', '.join(cuda_code) : 'no', 'tests': gtest.found()})
