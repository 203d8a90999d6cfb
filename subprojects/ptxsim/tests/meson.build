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

# Each entry: the program, its case, the exit status and text wanted, and the settings.
cases = []

faults = {
  'one_byte_shared_by_two_streams': 'missing dependency at offset 163',
  'overwrite_before_read': 'missing dependency',
  'legacy_stream_against_non_blocking': 'missing dependency',
  'event_recorded_too_early': 'missing dependency',
  'synchronised_too_late': 'missing dependency',
  'pageable_copy_still_in_flight': 'missing dependency',
  'destroyed_stream': 'stream that was destroyed',
  'pinned_source_reused': 'host reused pinned memory',
  'unregistered_while_queued': 'unregistered while',
  'call_in_host_function': 'cudaFree inside a host function',
  'call_in_forked_child': 'in a child forked',
  'allocation_during_capture': 'cudaMalloc while a stream is capturing',
  'kernel_after_free': 'use after free',
  'copy_after_free': 'use after free',
  'double_free': 'already free',
  'write_past_the_end': 'out of bounds at offset 124',
  'copy_past_the_end': 'out of bounds',
  'uninitialised_read': 'uninitialised read at offset 124',
  'uninitialised_through_a_copy': 'uninitialised read',
  'missing_syncwarp': 'no __syncwarp',
  'shared_atomic_before_barrier': 'no __syncthreads',
  'shared_overrun': 'offset 32 of a 32-byte shared array',
  'local_overrun': 'of local memory',
  'deadlock': 'deadlock',
  'failed_assertion': 'value > 0',
  'grid_too_tall': 'a grid of (1,65536,1)',
  'empty_grid': 'a grid of (0,1,1)',
  'block_too_large': 'the limit is 1024',
  'block_beyond_launch_bounds': 'the limit is 64',
  'too_much_shared_memory': 'dynamic shared memory',
}
foreach name, text : faults
  cases += [['faults', name, 86, text, {}]]
endforeach
foreach name : ['stream_of_another_device', 'event_of_another_device', 'pointer_of_another_device']
  cases += [['faults', name, 86, 'wrong device', {'PTXSIM_DEVICES': '80,90'}]]
endforeach
foreach seed : ['1', '2', '3']
  foreach name : ['race_between_warps', 'race_between_blocks']
    cases += [['faults', name, 1, 'failed: fetch(total)', {'PTXSIM_SEED': seed}]]
  endforeach
endforeach

foreach name : [
  'describes_the_device',
  'keeps_the_last_error_per_thread',
  'tells_kinds_of_memory_apart',
  'registers_mapped_memory',
  'copies_pitched_rows',
  'lets_streams_interleave_and_share_atomics',
  'orders_blocking_streams_with_the_legacy_stream',
  'orders_through_chains_of_events_and_the_host',
  'lets_queued_work_refill_a_staging_buffer',
  'makes_progress_under_repeated_queries',
  'makes_progress_without_calls',
  'holds_back_only_the_gated_stream',
  'serves_many_threads',
  'serves_static_destructors',
  'counts_traffic_and_calls',
  'counts_calls_by_name_and_bytes_over_the_bus',
  'counts_chains_of_dependent_loads',
  'runs_captured_work_at_each_replay',
]
  cases += [['runtime', name, 0, 'ok', {}]]
endforeach

foreach name : [
  'integer_arithmetic',
  'floating_arithmetic',
  'small_floats',
  'local_arrays_and_calls',
  'parameters_and_variables',
  'padding_may_stay_uninitialised',
  'atomics',
  'collectives',
  'blocks_wait_for_later_blocks',
]
  cases += [
    ['instructions', name, 0, 'ok', {}],
    ['instructions', name, 0, 'ok', {'PTXSIM_SEED': '1'}],
    ['instructions_release', name, 0, 'ok', {'PTXSIM_DEVICES': '86'}],
    ['instructions_debug', name, 0, 'ok', {}],
  ]
endforeach

cases += [
  ['faults', 'pinned_result_read_early', 1, 'failed: *result == 7', {}],
  ['faults', 'unknown_instruction', 87, 'instruction pmevent', {}],
  ['faults', 'unknown_function', 87, 'runtime function cudaGraphCreate', {}],
  ['faults', 'overwrite_before_read', 0, 'ok', {'PTXSIM_SKIP': 'streams'}],
  ['faults', 'uninitialised_read', 0, 'ok', {'PTXSIM_SKIP': 'uninitialised'}],
  ['faults', 'missing_syncwarp', 0, 'ok', {'PTXSIM_SKIP': 'shared-races'}],
  ['runtime', 'presents_several_devices', 0, 'ok', {'PTXSIM_DEVICES': '80,90,70'}],
  ['runtime', 'presents_an_old_driver', 0, 'ok', {'PTXSIM_DRIVER': '12040'}],
  ['runtime', 'presents_no_device', 0, 'ok', {'PTXSIM_DEVICES': 'none'}],
  ['runtime', 'runs_out_of_memory', 0, 'ok', {'PTXSIM_DEVICE_MEMORY': '1K', 'PTXSIM_PINNED_MEMORY': '2000'}],
  ['runtime', 'returns_errors_on_request', 0, 'ok', {'PTXSIM_RETURN_ERRORS': '1'}],
  ['runtime', 'counts_traffic_and_calls', 0, '128 useful bytes in 32 sectors (12.5%)', {'PTXSIM_STATS': '1'}],
  ['runtime', 'describes_the_device', 87, 'cannot understand PTXSIM_DEVICES', {'PTXSIM_DEVICES': 'many'}],
]

programs = {}
foreach name : ['faults', 'runtime', 'instructions']
  program = custom_target(
    input: name + '.cu',
    output: name,
    depfile: name + '.d',
    command: compile + for_sm80,
    build_by_default: true,
  )
  programs += {name: program}
endforeach

# In a release build, the device's own code is a cubin, and the only PTX is for a later architecture.
variants = {
  'instructions_release': ['-gencode=arch=compute_80,code=sm_80', '-gencode=arch=compute_120,code=compute_120'],
  'instructions_debug': for_sm80 + ['-G', '--default-stream=per-thread'],
}
foreach name, flags : variants
  program = custom_target(input: 'instructions.cu', output: name, depfile: name + '.d', command: compile + flags)
  programs += {name: program}
endforeach

foreach entry : cases
  program = entry[0]
  title = [program, entry[1]]
  foreach name, value : entry[4]
    title += name + '=' + value
  endforeach
  test(
    ' '.join(title),
    expect,
    args: [ptxsim_lib, entry[2].to_string(), entry[3], programs[program], entry[1]],
    env: defaults + entry[4],
    suite: program in variants ? 'full' : program,
  )
endforeach

# A process that never calls CUDA gains no threads, and its settings are not even read.
test(
  'inert when preloaded',
  expect,
  args: [ptxsim_lib, '0', 'threads: 1.', 'sh', '-c', 'set -- /proc/$$/task/*; echo "threads: $#."'],
  env: defaults + {'PTXSIM_DEVICES': 'nonsense'},
  suite: 'runtime',
)
