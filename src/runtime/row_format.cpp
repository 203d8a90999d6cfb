#include "runtime/row_format.h"

#include "base/fail.h"
#include "runtime/arrays.h"
#include "runtime/codes.h"

namespace featcache {

int64_t RowFormat::width() const { return byte_size(row_shape, kUInt8); }

int64_t RowFormat::row_bytes() const {
  const int64_t decoded_bytes = byte_size(row_shape, dtype);
  return is_quantized() ? coded_row_bytes(codec, decoded_bytes / dtype.bytes) : decoded_bytes;
}

RowFormat RowFormat::as_stored() const { return is_quantized() ? RowFormat{{row_bytes()}, kUInt8} : *this; }

Array RowFormat::stored_rows(int64_t count, Placement where, Stream stream) const {
  if (is_quantized()) return Array::empty({count, row_bytes()}, kUInt8, where, stream);
  return Array::empty(with_rows(count, row_shape), dtype, where, stream);
}

std::string RowFormat::text() const {
  return fmt::format("{} {}", shape_text(row_shape),
                     is_quantized() ? fmt::format("quantised to {}", codec_name(codec)) : dtype.name());
}

RowFormat format_of_elements(Shape row_shape, DType dtype) {
  if (dtype == kFloat8) return {std::move(row_shape), kFloat32, Codec::kFloat8};
  return {std::move(row_shape), dtype};
}

const char* codec_name(Codec codec) {
  switch (codec) {
    case Codec::kInt8: return "int8";
    case Codec::kInt4: return "int4";
    case Codec::kFloat8: return "float8";
    case Codec::kNone: break;
  }
  fail<ValueError>("the codec must be kInt8, kInt4 or kFloat8");
}

Codec codec_named(std::string_view name) {
  for (const Codec codec : {Codec::kInt8, Codec::kInt4, Codec::kFloat8}) {
    if (name == codec_name(codec)) return codec;
  }
  fail<ValueError>("the codec is {:?}, but must be int8, int4 or float8", name);
}

std::optional<DType> find_dtype(std::string_view name) {
  using Kind = DType::Kind;
  for (const DType dtype : {kBool, kBFloat16, kFloat8, kFloat16, kFloat32, kFloat64, DType{Kind::kFloat, 16}}) {
    if (dtype.name() == name) return dtype;
  }
  for (const int64_t bytes : {1, 2, 4, 8}) {
    for (const DType dtype : {DType{Kind::kInt, bytes}, {Kind::kUInt, bytes}, {Kind::kComplex, 4 * bytes}}) {
      if (dtype.name() == name) return dtype;
    }
  }
  return std::nullopt;
}

}  // namespace featcache
