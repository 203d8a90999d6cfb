modules = [
  '__init__.py', '_feature_store.py', '_graph_store.py', '_import.py', '_inference.py', '_layers.py', '_loaders.py',
  '_passes.py', '_prefetching.py', '_repeated_epochs.py', '_resuming.py', '_sampler.py', '_times.py', '_types.py',
]
python.install_sources(modules, subdir: 'featcache/pyg')
foreach name : modules
  python_package += import('fs').copyfile(name)
endforeach
