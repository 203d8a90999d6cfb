project('featcache', 'cpp',
  version: '0.1.0',
  meson_version: '>=1.12',
  default_options: ['buildtype=release', 'b_ndebug=if-release', 'warning_level=2', 'cpp_std=c++20', 'cuda_std=c++20'],
)

have_cuda = add_languages('cuda', required: get_option('cuda'), native: false)
if have_cuda and meson.get_compiler('cuda').version().version_compare('<12')
  if get_option('cuda').enabled()
    error('featcache needs CUDA 12 or later, for C++20')
  endif
  warning('building for the CPU alone: featcache needs CUDA 12 or later, for C++20')
  have_cuda = false
endif

fs = import('fs')
cudart = []
cuda_libraries = ''
archs = []
cuda_args = []
cuda_code = []
if have_cuda
  nvcc = meson.get_compiler('cuda')
  nvcc_path = run_command('realpath', find_program(nvcc.cmd_array()[-1]).full_path(), check: true).stdout().strip()
  toolkit = fs.parent(fs.parent(nvcc_path))
  cuda_libraries = toolkit / (fs.is_dir(toolkit / 'lib64') ? 'lib64' : 'lib')
  # Linked shared, so that tests can preload another runtime. Not every toolkit tells the loader where it is.
  cudart = declare_dependency(
    dependencies: dependency('cuda', modules: ['cudart'], include_type: 'system'),
    link_args: '-Wl,-rpath,' + cuda_libraries,
  )
  asked_archs = get_option('gpu_archs')
  if asked_archs == ['local']
    smi = find_program('nvidia-smi', required: false)
    query = ['--query-gpu=compute_cap', '--format=csv,noheader']
    capabilities = smi.found() ? run_command(smi, query, check: false).stdout().split() : []
    known_to_nvcc = run_command(nvcc_path, '--list-gpu-code', check: true).stdout().split()
    asked_archs = []
    foreach capability : capabilities
      arch = capability.replace('.', '')
      if f'sm_@arch@' not in known_to_nvcc or arch.to_int() < 75
        # A GPU that is newer than the toolkit runs the PTX of a whole build. An error message ends up here too.
        asked_archs = []
        break
      elif arch not in asked_archs
        asked_archs += arch
      endif
    endforeach
  endif
  if asked_archs == ['all'] or (asked_archs == [] and get_option('gpu_archs') == ['local'])
    asked_archs = ['75', '80', '86', '89', '90', '100', '120']
  endif
  foreach arch : asked_archs
    if arch.to_int() >= 100 and nvcc.version().version_compare('<12.8')
      warning(f'leaving out sm_@arch@, which needs CUDA 12.8; such a device will run the PTX')
    else
      archs += arch
    endif
  endforeach
  if archs.length() == 0
    error('gpu_archs names nothing that this toolkit can build; add a compute capability such as 80')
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

python = import('python').find_installation(get_option('interpreter'), pure: false, modules: 'nanobind',
  required: get_option('wheel') ? true : get_option('python'))
# The programs and the Python module find the internal library from their own place. In a wheel all lie in the package.
prefix = get_option('prefix')
package_folder = python.found() ? python.get_install_dir() / 'featcache' : ''
private_folder = get_option('wheel') ? package_folder : get_option('libdir') / 'featcache'
installation = {}
foreach what, folder : {'programs': get_option('wheel') ? package_folder : get_option('bindir'), 'module': package_folder}
  installation += {what: {
    'install': true,
    'install_dir': folder,
    'install_rpath': '$ORIGIN/' + fs.relative_to(prefix / private_folder, prefix / folder),
  }}
endforeach

subdir('packaging/libraries')
fmt = libraries['fmt']
json = libraries['nlohmann_json']
rocksdb = libraries['rocksdb']

subdir('src')
subdir('tools')
subdir('python')
if get_option('wheel')
  subdir_done()
endif
subdir('packaging')
if meson.is_subproject()
  subdir_done()
endif
subdir('examples')
subdir('bench')

gtest = dependency('gtest', required: get_option('tests'), include_type: 'system')
if gtest.found()
  subdir('tests')
endif

summary({'CUDA': have_cuda ? ', '.join(cuda_code) : 'no', 'Python': python.found(), 'tests': gtest.found()})
