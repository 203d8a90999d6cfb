modules = [
  '__init__.py', '_connections.py', '_embedding.py', '_loader.py', '_operations.py', '_optimizers.py', '_ranks.py',
  '_sharded_batches.py', '_sharded_table.py', '_tensors.py',
]
python.install_sources(modules, subdir: 'featcache/torch')
foreach name : modules
  python_package += import('fs').copyfile(name)
endforeach
