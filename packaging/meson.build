# The library that users link, and the files by which their builds find it.
version_parts = meson.project_version().split('.')
# Option structs gain fields from one minor version to the next.
soversion = version_parts[0] + '.' + version_parts[1]
exports = meson.current_source_dir() / 'exports.map'

featcache_lib = shared_library('featcache', objects: library_objects,
  version: meson.project_version(), soversion: soversion, link_language: 'cpp', dependencies: library_deps,
  link_args: [library_link_args, '-Wl,--version-script=' + exports], link_depends: 'exports.map',
  install: true, install_rpath: cuda_libraries)
alias_target('library', featcache_lib)
featcache_dep = declare_dependency(link_with: featcache_lib, dependencies: public_headers)
meson.override_dependency('featcache', featcache_dep)

install_subdir('../include/featcache', install_dir: get_option('includedir'))
# Given the target, Meson would make users install the headers of everything that it links.
import('pkgconfig').generate(name: 'featcache', description: 'A tiered GPU feature cache and storage engine',
  libraries: ['-L${libdir}', '-lfeatcache', '-pthread'])
foreach name : ['featcache-config.cmake', 'featcache-config-version.cmake']
  configure_file(input: name + '.in', output: name, install_dir: get_option('libdir') / 'cmake/featcache',
    configuration: {
      'version': meson.project_version(),
      'soversion': soversion,
      'headers_from_libraries': fs.relative_to(prefix / get_option('includedir'), prefix / get_option('libdir')),
    })
endforeach
