// How a quantised table stores its rows. See docs/quantized.md.
#pragma once

namespace featcache {

/// The disk, the caches and a lease hold a quantised row in this form. Reads and operations decode it to float32.
enum class Codec {
  /// The row is its elements.
  kNone,
  /// A float32 scale, a float32 offset, a byte for each element, and zeros up to a multiple of 8 bytes. An element is
  /// scale * code + offset, where the code is unsigned.
  kInt8,
  /// The same with four bits for each element. The earlier of two is in the low half of their byte.
  kInt4,
  /// A float8 e4m3 for each element, as torch's float8_e4m3fn.
  kFloat8,
};

}  // namespace featcache
