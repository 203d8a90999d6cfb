project('trainer', 'cpp', default_options: ['cpp_std=c++20'])
executable('trainer', 'trainer.cpp', dependencies: dependency('featcache', fallback: 'featcache'))
