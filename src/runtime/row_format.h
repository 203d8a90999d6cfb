#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "featcache/array.h"
#include "featcache/codec.h"

namespace featcache {

/// What a table's rows are, and how they are stored.
struct RowFormat {
  /// Of a row as reads deliver it. With a codec, the dtype is float32.
  Shape row_shape;
  DType dtype;
  Codec codec = Codec::kNone;

  [[nodiscard]] bool is_quantized() const { return codec != Codec::kNone; }
  /// Elements per row.
  [[nodiscard]] int64_t width() const;
  /// The size of a row as it is stored, and so as caches hold it and the bus carries it.
  [[nodiscard]] int64_t row_bytes() const;
  /// The format under which stored rows are moved and compared. To it, a quantised row is plain bytes.
  [[nodiscard]] RowFormat as_stored() const;
  /// Uninitialised room for that many rows as they are stored.
  [[nodiscard]] Array stored_rows(int64_t count, Placement where = {}, Stream stream = {}) const;
  /// Such as "(128) float32" or "(128) quantised to int8".
  [[nodiscard]] std::string text() const;

  bool operator==(const RowFormat&) const = default;
};

/// The format of a file that holds elements of this dtype. Those of float8 are decoded.
RowFormat format_of_elements(Shape row_shape, DType dtype);

/// "int8", "int4" or "float8". Throws for kNone, and for what is no enumerator.
const char* codec_name(Codec codec);
/// Throws for any other name.
Codec codec_named(std::string_view name);

/// The inverse of `DType::name`, for numbers and bools.
std::optional<DType> find_dtype(std::string_view name);

}  // namespace featcache
