modules = ['__init__.py', '_embedding.py', '_loader.py', '_operations.py', '_optimizers.py', '_tensors.py']
python.install_sources(modules, subdir: 'featcache/torch')
foreach name : modules
  python_package += import('fs').copyfile(name)
endforeach
