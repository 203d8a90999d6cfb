cli11 = dependency('CLI11', include_type: 'system')
tool_deps = [featcache_internal, json]
tool_headers = include_directories('.')
tools_common = static_library('tools_common',
  'common/command_line.cpp', 'common/progress.cpp', 'common/scratch_folder.cpp', 'common/text.cpp',
  include_directories: tool_headers, dependencies: [tool_deps, cli11])

featcache_cli = executable('featcache', 'cli/main.cpp', 'cli/compact.cpp', 'cli/doctor.cpp', 'cli/import.cpp',
  'cli/info.cpp', 'cli/shard.cpp',
  include_directories: tool_headers, link_with: tools_common, dependencies: tool_deps,
  kwargs: installation['programs'])

bench_verifier = static_library('bench_verifier', 'bench/verifier.cpp', include_directories: tool_headers, dependencies: tool_deps)
# Without the library's own headers in reach.
bench_job = static_library('bench_job', 'bench/job.cpp', include_directories: tool_headers, dependencies: public_headers)
featcache_bench = executable('featcache-bench',
  'bench/main.cpp', 'bench/report.cpp', 'bench/runs.cpp', 'bench/trace_file.cpp',
  include_directories: tool_headers, link_with: [tools_common, bench_job, bench_verifier], dependencies: tool_deps,
  kwargs: installation['programs'])
