cli11 = libraries['CLI11']
tool_deps = [featcache_internal, json]
tool_headers = include_directories('.')
tools_common = static_library('tools_common',
  'common/command_line.cpp', 'common/scratch_folder.cpp',
  include_directories: tool_headers, dependencies: [tool_deps, cli11])

featcache_cli = executable('featcache', 'cli/main.cpp', 'cli/compact.cpp', 'cli/doctor.cpp', 'cli/import.cpp',
  'cli/import_types.cpp', 'cli/info.cpp', 'cli/quantize.cpp', 'cli/shard.cpp', 'cli/table_arguments.cpp',
  include_directories: tool_headers, link_with: tools_common, dependencies: tool_deps,
  kwargs: installation['programs'])

# Those that have tests of their own.
bench_parts = static_library('bench_parts', 'bench/levers.cpp', 'bench/verifier.cpp',
  include_directories: tool_headers, dependencies: tool_deps)
# Without the library's own headers in reach.
bench_job = static_library('bench_job', 'bench/job.cpp', include_directories: tool_headers, dependencies: public_headers)
featcache_bench = executable('featcache-bench',
  'bench/main.cpp', 'bench/report.cpp', 'bench/runs.cpp', 'bench/trace_file.cpp',
  include_directories: tool_headers, link_with: [tools_common, bench_job, bench_parts], dependencies: tool_deps,
  kwargs: installation['programs'])
