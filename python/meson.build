if not python.found()
  subdir_done()
endif

nanobind_folder = import('fs').parent(
  run_command(python, '-c', 'import nanobind; print(nanobind.__file__)', check: true).stdout().strip())
# From 3.12 on the module keeps to Python's stable ABI, so that one build serves every later version. A free-threaded
# Python has no such ABI.
has_stable_abi = python.language_version().version_compare('>=3.12') and python.get_variable('Py_GIL_DISABLED', 0) != 1
limited_api = has_stable_abi and get_option('python.allow_limited_api') ? '3.12' : ''
nanobind_headers = declare_dependency(dependencies: python.dependency().as_system(),
  compile_args: ['-isystem' + nanobind_folder / 'include', '-isystem' + nanobind_folder / 'ext/robin_map/include'])
# Bindings only pass arguments on, and compile faster for size.
binding_settings = {'gnu_symbol_visibility': 'inlineshidden', 'override_options': ['optimization=s']}
nanobind = static_library('nanobind', nanobind_folder / 'src/nb_combined.cpp',
  cpp_args: ['-fno-strict-aliasing', limited_api != '' ? '-DPy_LIMITED_API=0x030c0000' : []],
  dependencies: nanobind_headers, kwargs: binding_settings)

subdir('featcache')
