project(
  'ptxsim',
  'cpp',
  version: '1.0.0',
  meson_version: '>=1.4',
  default_options: ['cpp_std=c++20', 'warning_level=2'],
)

fs = import('fs')
cpp = meson.get_compiler('cpp')

nvcc = find_program('nvcc', dirs: ['/usr/local/cuda/bin'])
toolkit = fs.parent(fs.parent(run_command('realpath', nvcc.full_path(), check: true).stdout().strip()))
real_runtime = toolkit / (fs.is_dir(toolkit / 'lib64') ? 'lib64' : 'lib') / 'libcudart.so.13'
assert(fs.exists(real_runtime), 'ptxsim needs the CUDA 13 toolkit, but there is no ' + real_runtime)

missing_source = custom_target(
  output: 'missing_functions.cpp',
  command: [find_program('src/api/list_missing.sh'), real_runtime],
  capture: true,
)
# Its signatures are not CUDA's, so a unity build must not join it with the rest.
missing_functions = static_library('missing_functions', missing_source, include_directories: 'src', pic: true,
  override_options: ['b_sanitize=none', 'b_coverage=false', 'b_lto=false'])

# PTX integers wrap, and PTX says itself where a multiplication and an addition are fused.
arguments = ['-fwrapv', '-ffp-contract=off', '-fno-math-errno', '-fno-semantic-interposition', '-fno-sanitize=all']
has_avx2 = 'int main() { return !__builtin_cpu_supports("x86-64-v3"); }'
if host_machine.cpu_family() == 'x86_64' and meson.can_run_host_binaries()
  probe = cpp.run(has_avx2, name: 'x86-64-v3')
  if probe.compiled() and probe.returncode() == 0
    arguments += '-march=x86-64-v3'
  endif
endif

ptxsim_headers = declare_dependency(include_directories: 'include')

exports = files('src/api/exports.map')
ptxsim_lib = shared_library(
  'cudart',
  'src/api/compiler.cpp',
  'src/api/device.cpp',
  'src/api/errors.cpp',
  'src/api/graphs.cpp',
  'src/api/kernels.cpp',
  'src/api/memory.cpp',
  'src/api/per_thread.cpp',
  'src/api/streams.cpp',
  'src/api/transfers.cpp',
  'src/interpreter/access.cpp',
  'src/interpreter/block.cpp',
  'src/interpreter/block_execution.cpp',
  'src/interpreter/collectives.cpp',
  'src/interpreter/global_memory.cpp',
  'src/interpreter/grid.cpp',
  'src/interpreter/shared_memory.cpp',
  'src/memory/address_space.cpp',
  'src/memory/footprint.cpp',
  'src/ptx/decoder.cpp',
  'src/ptx/fatbin.cpp',
  'src/ptx/lower_conversion.cpp',
  'src/ptx/lower_floating.cpp',
  'src/ptx/lower_integer.cpp',
  'src/ptx/lower_memory.cpp',
  'src/ptx/lower_selection.cpp',
  'src/ptx/lower_synchronisation.cpp',
  'src/ptx/source.cpp',
  'src/ptx/statement.cpp',
  'src/report.cpp',
  'src/runtime/counts.cpp',
  'src/runtime/devices.cpp',
  'src/runtime/programs.cpp',
  'src/runtime/runtime.cpp',
  'src/runtime/scheduler.cpp',
  'src/runtime/transfer.cpp',
  'src/settings.cpp',
  link_whole: missing_functions,
  soversion: '13',
  include_directories: 'src',
  cpp_args: arguments + ['-isystem', toolkit / 'include'],
  link_args: ['-Wl,--version-script=' + exports[0].full_path(), '-Wl,-Bsymbolic', '-Wl,-z,nodelete'],
  link_depends: exports,
  dependencies: [ptxsim_headers, dependency('libzstd'), dependency('threads')],
  # An unoptimised interpreter is about eight times slower, and a sanitised one could not be preloaded.
  override_options: [
    'cpp_std=c++20',
    'optimization=3',
    'debug=false',
    'b_sanitize=none',
    'b_coverage=false',
    'b_lto=false',
    'b_ndebug=true',
    'cpp_debugstl=false',
  ],
)

if get_option('tests')
  subdir('tests')
endif
