native_module = python.extension_module('_native',
  '../native/arrays.cpp', '../native/bridge.cpp', '../native/datasets.cpp', '../native/embeddings.cpp',
  '../native/features.cpp', '../native/graphs.cpp', '../native/loaders.cpp', '../native/module.cpp',
  '../native/operations.cpp', '../native/out_of_core.cpp', '../native/torch_memory.cpp', '../native/typed.cpp',
  link_with: nanobind, dependencies: [featcache_internal, nanobind_headers, dependency('dl')],
  limited_api: limited_api, kwargs: binding_settings + installation['module'])

modules = [
  '__init__.py', '_arguments.py', '_array.py', '_checkpoints.py', '_dataset.py', '_devices.py', '_exchange.py',
  '_caches.py', '_exit.py', '_features.py',
  '_graphs.py', '_handles.py', '_hetero_graph.py', '_indexing.py', '_loader.py', '_loans.py', '_masks.py',
  '_native.pyi', '_operations.py', '_hetero_dataset.py', '_parquet.py', '_typed_sampling.py',
  '_out_of_core.py', '_pipeline.py', '_position.py', '_programs.py', '_runtime.py', '_sampling.py', '_stats.py',
  '_store.py', '_summary.py', '_torch_exchange.py', 'distributed.py', 'errors.py', 'graphbolt.py', 'py.typed',
]
python.install_sources(modules, subdir: 'featcache')
# Beside the module, so that the build folder holds the whole package.
python_package = [native_module]
foreach name : modules
  python_package += import('fs').copyfile(name)
endforeach
subdir('pyg')
subdir('torch')
alias_target('python-package', python_package)
