// Copies and fills.
#pragma once

#include "runtime/runtime.hpp"

namespace ptxsim {

/// Rows of equal width. A plain range is one row.
struct Region {
  Region(const void* start, uint64_t bytes) : Region(start, bytes, bytes, 1) {}
  Region(const void* start, uint64_t row_pitch, uint64_t row_bytes, uint64_t row_count)
      : address(reinterpret_cast<uint64_t>(start)), pitch(row_pitch), width(row_bytes), rows(row_count) {}

  bool empty() const { return width == 0 || rows == 0; }
  uint64_t row(uint64_t index) const { return address + index * pitch; }

  uint64_t address;
  uint64_t pitch;
  uint64_t width;
  uint64_t rows;
};

/// Which form of the function was called. Each blocks the host only where CUDA promises that it does.
enum class Form { kPlain, kAsync };

void copy(Runtime& runtime, Region to, Region from, cudaMemcpyKind direction, cudaStream_t stream, Form form);
void fill(Runtime& runtime, Region to, int value, cudaStream_t stream, Form form);

}  // namespace ptxsim
