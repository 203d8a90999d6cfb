# Finds what the library and the programs are built against. All that is missing is named in one error, with the
# packages that have it, since whoever runs `pip install` sees only that error.

# The name for pkg-config or CMake, the versions that serve, and the package in Debian and Ubuntu.
wanted_libraries = [
  ['CLI11', [], 'libcli11-dev'],
  ['fmt', ['>=9'], 'libfmt-dev'],
  ['libhwy', [], 'libhwy-dev'],
  ['libhwy-contrib', [], 'libhwy-dev'],
  ['liburing', ['>=2.2'], 'liburing-dev'],
  ['libzip', [], 'libzip-dev'],
  ['nanoflann', [], 'libnanoflann-dev'],
  ['nlohmann_json', [], 'nlohmann-json3-dev'],
  # The two that are left out can delete a writer's files; see require_safe_rocksdb.
  ['rocksdb', ['>=7.8', '!=11.1.0', '!=11.1.1'], 'librocksdb-dev'],
  ['yaml-cpp', ['>=0.7'], 'libyaml-cpp-dev'],
  ['zlib', [], 'zlib1g-dev'],
]
wanted_headers = {'fast_float/fast_float.h': 'libfast-float-dev', 'xxhash.h': 'libxxhash-dev'}

libraries = {}
# By package, what it would provide.
missing = {}
foreach wanted : wanted_libraries
  library = dependency(wanted[0], version: wanted[1], required: false, allow_fallback: true, include_type: 'system')
  libraries += {wanted[0]: library}
  if not library.found() and wanted[2] not in missing
    missing += {wanted[2]: ' '.join([wanted[0]] + wanted[1])}
  endif
endforeach
if missing.keys().length() > 0 and not find_program('pkg-config', 'pkgconf', required: false).found()
  missing += {'pkg-config': 'pkg-config'}
endif
foreach header, package : wanted_headers
  if not meson.get_compiler('cpp').has_header(header)
    missing += {package: header}
  endif
endforeach
if python.found() and not meson.get_compiler('cpp').has_header('Python.h', dependencies: python.dependency(required: false))
  missing += {'python' + python.language_version() + '-dev': 'Python.h'}
endif

if missing.keys().length() > 0
  error('featcache needs these, which are missing or of another version: ' + ', '.join(missing.values()) +
    '.\nOn Debian or Ubuntu, run:\n\n    sudo apt-get install ' + ' '.join(missing.keys()) + '\n')
endif
