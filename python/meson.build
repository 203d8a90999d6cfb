if not python.found()
  subdir_done()
endif

nanobind_folder = import('fs').parent(
  run_command(python, '-c', 'import nanobind; print(nanobind.__file__)', check: true).stdout().strip())
nanobind_headers = declare_dependency(dependencies: python.dependency().as_system(),
  compile_args: ['-isystem' + nanobind_folder / 'include', '-isystem' + nanobind_folder / 'ext/robin_map/include'])
# Bindings only pass arguments on, and compile faster for size.
binding_settings = {'gnu_symbol_visibility': 'inlineshidden', 'override_options': ['optimization=s']}
nanobind = static_library('nanobind', nanobind_folder / 'src/nb_combined.cpp',
  cpp_args: '-fno-strict-aliasing', dependencies: nanobind_headers, kwargs: binding_settings)

subdir('featcache')
