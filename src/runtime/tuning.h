#pragma once

namespace featcache {

/// The sizes by which kernels divide their work. None changes a result. `gpu_bench --sweep` times other values, and is
/// the only code that changes them. The defaults are estimates that no such run has confirmed.
struct Tuning {
  /// A warp that copies rows within a device takes as many as make up this many bytes, but 1 to 32.
  int bytes_per_warp = 8192;
  /// The blocks of a kernel that reads pinned memory. Few fill the bus, and the rest of the device stays free.
  int blocks_over_bus = 64;
  /// Over the bus, loads are laid out so that one instruction asks for all of a row's bytes in a line of this size.
  int bus_line_bytes = 128;
  /// The edges and nodes, counted together, that a warp of SpMM takes. At most 64.
  int spmm_share = 32;
};

Tuning& tuning();

}  // namespace featcache
