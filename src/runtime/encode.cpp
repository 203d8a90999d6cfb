// The encoder, declared in coding.h. It runs only on the host, so a row has the same codes wherever it came from.
#include <algorithm>
#include <cmath>
#include <vector>

#include "base/fail.h"
#include "base/threads.h"
#include "runtime/arrays.h"
#include "runtime/codes.h"
#include "runtime/coding.h"
#include "runtime/float_arrays.h"
#include "runtime/row_format.h"

namespace featcache {
namespace {

/// See RowScale.
float with_16_significant_bits(float value) { return same_bits<float>((same_bits<uint32_t>(value) + 0x80U) & ~0xffU); }

/// Encodes one row at a time.
class RowEncoder {
 public:
  RowEncoder(const FloatTable& rows, int64_t width, Codec codec)
      : rows_(rows), codec_(codec), values_(width), decoded_(width), codes_(round_up(width, 2)) {}

  void encode(int64_t row, int64_t number, std::byte* out) {
    load(row, number);
    std::fill_n(out, coded_row_bytes(codec_, std::ssize(values_)), std::byte{0});
    has_scale(codec_) ? encode_with_scale(number, out) : encode_float8(out);
    note_error(row);
  }

  [[nodiscard]] const CodingError& error() const { return error_; }

 private:
  void load(int64_t row, int64_t number) {
    if (rows_.type == FloatType::kFloat32) {
      std::copy_n(reinterpret_cast<const float*>(rows_.row(row)), values_.size(), values_.begin());
    } else {
      for (int64_t i = 0; i < std::ssize(values_); ++i) values_[i] = rows_.load<float>(row, i);
    }
    const float limit = codec_ == Codec::kFloat8 ? kFloat8Limit : INFINITY;
    const auto fits = [limit](float value) { return std::abs(value) < limit; };
    // Unlike a search, the count becomes vector code.
    if (std::ranges::count_if(values_, fits) == std::ssize(values_)) return;
    const int64_t column = std::ranges::find_if_not(values_, fits) - values_.begin();
    const double value = rows_.load(row, column);
    fail<ValueError>("row {} has {} at position {}, which {} cannot hold; {}", number, value, column,
                     codec_name(codec_),
                     !std::isfinite(value)      ? "replace the values that are not finite"
                     : codec_ == Codec::kFloat8 ? "its largest is 448, so scale the values down or use int8"
                                                : "scale the values down to the range of float32");
  }

  void encode_float8(std::byte* out) {
    for (size_t i = 0; i < values_.size(); ++i) {
      const uint8_t code = to_float8(values_[i]);
      out[i] = std::byte{code};
      decoded_[i] = from_float8(code);
    }
  }

  void encode_with_scale(int64_t number, std::byte* out) {
    if (values_.empty()) return;
    float least = values_[0];
    float most = least;
    for (const float value : values_) {
      least = std::min(least, value);
      most = std::max(most, value);
    }
    const int top = (1 << code_bits(codec_)) - 1;
    const RowScale row{with_16_significant_bits((most - least) / static_cast<float>(top)), least};
    if (!std::isfinite(row.scale * static_cast<float>(top) + row.offset))
      fail<ValueError>("row {} spans {} to {}, which is too far for float32; scale the values down", number, least,
                       most);
    std::memcpy(out, &row, sizeof row);

    const float divisor = row.scale > 0 ? row.scale : 1;
    const float* values = values_.data();
    float* decoded = decoded_.data();
    uint8_t* codes = codes_.data();
    const size_t width = values_.size();
    for (size_t i = 0; i < width; ++i) {
      // A subnormal scale is so coarse that the quotient may pass the top code.
      // NOLINTNEXTLINE(bugprone-incorrect-roundings): it is never negative, and lround would not be vectorised.
      const int code = std::min(static_cast<int>((values[i] - least) / divisor + 0.5F), top);
      codes[i] = static_cast<uint8_t>(code);
      decoded[i] = row.scale * static_cast<float>(code) + least;
    }
    auto* stored = reinterpret_cast<uint8_t*>(out + sizeof row);
    if (codec_ == Codec::kInt8) {
      std::copy_n(codes, width, stored);
    } else {
      for (size_t i = 0; i < width; i += 2) stored[i / 2] = codes[i] | codes[i + 1] << 4;
    }
  }

  void note_error(int64_t position) {
    const auto* unrounded =
        rows_.type == FloatType::kFloat64 ? reinterpret_cast<const double*>(rows_.row(position)) : nullptr;
    CodingError row;
    for (size_t i = 0; i < values_.size(); ++i) {
      const double value = unrounded != nullptr ? unrounded[i] : values_[i];
      const double difference = decoded_[i] - value;
      row.largest = std::max(row.largest, std::abs(difference));
      row.squared += difference * difference;
      row.squared_originals += value * value;
    }
    error_.add(row);
  }

  FloatTable rows_;
  Codec codec_;
  std::vector<float> values_;
  std::vector<float> decoded_;
  /// With a zero after an odd number of them.
  std::vector<uint8_t> codes_;
  CodingError error_;
};

}  // namespace

void CodingError::add(const CodingError& other) {
  largest = std::max(largest, other.largest);
  squared += other.squared;
  squared_originals += other.squared_originals;
}

CodingError encode_rows(const ArrayView& rows, Codec codec, const RowMap& out, int64_t first_number,
                        const IdSpan& numbers) {
  constexpr int64_t kElementsPerTask = int64_t{1} << 16;
  const FloatTable table = float_table(rows, "rows that are quantised");
  const int64_t count = rows.shape()[0];
  const int64_t width = byte_size(row_shape_of(rows.shape()), kUInt8);
  const int64_t rows_per_task = ceil_div(kElementsPerTask, width + 1);
  // Added up in order, so that the sums do not depend on the threads.
  std::vector<CodingError> errors(ceil_div(count, rows_per_task));
  parallel_for(count, rows_per_task, [&](int64_t begin, int64_t end) {
    RowEncoder encoder(table, width, codec);
    for (int64_t row = begin; row < end; ++row) encoder.encode(row, first_number + numbers.or_position(row), out[row]);
    errors[begin / rows_per_task] = encoder.error();
  });
  CodingError total;
  for (const CodingError& error : errors) total.add(error);
  return total;
}

}  // namespace featcache
