expect = find_program('expect.sh')

# nvcc is called directly, so that a parent project's sanitisers and architectures do not apply.
compile = [nvcc, '-std=c++20', '-O1', '-cudart=shared', '-I' + meson.project_source_root() / 'include']
compile += ['-MD', '-MF', '@DEPFILE@', '@INPUT@', '-o', '@OUTPUT@']
for_sm80 = ['-gencode=arch=compute_80,code=compute_80']

# Each test starts from the default settings, whatever the caller has exported.
defaults = {}
foreach name : ['DEVICES', 'DRIVER', 'DEVICE_MEMORY', 'PINNED_MEMORY', 'SEED', 'STATS', 'SKIP', 'RETURN_ERRORS']
  defaults += {'PTXSIM_' + name: ''}
endforeach

# Name: what it must print. A fail_ probe must also exit with 86.
probes = {
  'fail_misaligned_vector': 'misaligned 16-byte access',
  'fail_missing_event': 'missing dependency',
  'fail_oob_read': 'out of bounds at offset -4',
  'fail_pageable_host': 'neither device nor pinned',
  'fail_shared_race': 'shared-memory race',
  'pass_cub_sampling': 'ok',
  'pass_cub_scan_select': 'ok',
  'pass_cub_sort': 'ok',
  'pass_divergence': 'ok',
  'pass_gather': 'ok',
  'pass_hash_cache': 'ok',
  'pass_spmm': 'ok',
  'pass_stream_event': 'ok',
}
foreach name, text : probes
  slow = name.contains('_cub_')
  program = custom_target(
    input: 'probes' / name + '.cu',
    output: name,
    depfile: name + '.d',
    command: compile + for_sm80,
    build_by_default: not slow,
  )
  foreach seed : ['0', '1']
    test(
      seed == '0' ? name : name + ' seeded',
      expect,
      args: [ptxsim_lib, name.startswith('fail_') ? '86' : '0', text, program],
      env: defaults + {'PTXSIM_SEED': seed},
      suite: slow ? 'full' : 'probes',
      timeout: 120,
    )
  endforeach
endforeach
