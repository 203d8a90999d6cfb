modules = [
  '__init__.py', '_checkpoints.py', '_connections.py', '_embedding.py', '_embedding_bag.py', '_gradients.py',
  '_library.py', '_loader.py', '_operations.py', '_operators.py', '_optimizers.py', '_ownership.py', '_parents.py',
  '_prefetch.py', '_ranks.py', '_sharded_checkpoints.py', '_sharded_reads.py', '_sharded_table.py', '_tensors.py',
]
python.install_sources(modules, subdir: 'featcache/torch')
foreach name : modules
  python_package += import('fs').copyfile(name)
endforeach
