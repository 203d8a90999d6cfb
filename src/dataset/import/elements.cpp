#include "dataset/import/elements.h"

#include <cmath>

#include "base/fail.h"
#include "runtime/arrays.h"
#include "runtime/float_arrays.h"

namespace featcache {
namespace {

using TypeKind = DType::Kind;

bool is_usual_float(DType dtype) {
  return dtype == kFloat16 || dtype == kBFloat16 || dtype == kFloat32 || dtype == kFloat64;
}

template <class To>
std::vector<To> widened_integers(const Array& piece) {
  const auto as = [&]<class Signed>(Signed) {
    using Unsigned = std::make_unsigned_t<Signed>;
    if (piece.dtype().kind == TypeKind::kInt)
      return std::vector<To>(elements<Signed>(piece), elements<Signed>(piece) + piece.size());
    return std::vector<To>(elements<Unsigned>(piece), elements<Unsigned>(piece) + piece.size());
  };
  const int64_t bytes = piece.dtype().bytes;
  return bytes == 1 ? as(int8_t{}) : bytes == 2 ? as(int16_t{}) : bytes == 4 ? as(int32_t{}) : as(int64_t{});
}

/// Rounding this to fewer bits gives what rounding `value` itself would.
float rounded_to_odd(double value) {
  const auto near = static_cast<float>(value);
  const auto bits = same_bits<uint32_t>(near);
  if (near == value || !std::isfinite(near) || (bits & 1) != 0) return near;
  return same_bits<float>(std::abs(value) > std::abs(near) ? bits + 1 : bits - 1);
}

}  // namespace

std::vector<double> numbers_in(const Array& piece, const std::string& name) {
  const DType dtype = piece.dtype();
  if (dtype.kind == TypeKind::kInt || dtype.kind == TypeKind::kUInt || dtype == kBool)
    return widened_integers<double>(piece);
  if (!is_usual_float(dtype)) fail<ValueError>("{} holds {}, which cannot be converted", name, dtype.name());
  const FloatTable table{elements<std::byte>(piece), 0, float_type(dtype, name)};
  std::vector<double> numbers(piece.size());
  for (int64_t i = 0; i < std::ssize(numbers); ++i) numbers[i] = table.load(0, i);
  return numbers;
}

std::vector<int64_t> ids_in(const Array& piece, const std::string& name, int64_t first) {
  const DType dtype = piece.dtype();
  if (dtype.kind == TypeKind::kInt || dtype.kind == TypeKind::kUInt) {
    std::vector<int64_t> ids = widened_integers<int64_t>(piece);
    for (size_t i = 0; dtype == kUInt64 && i < ids.size(); ++i) {
      if (ids[i] < 0) fail<IndexError>("{} has the id {}, which is over 2^63", name, static_cast<uint64_t>(ids[i]));
    }
    return ids;
  }
  if (dtype != kFloat32 && dtype != kFloat64)
    fail<ValueError>("{} holds {}, but node ids must be integers; for names, give --relabel", name, dtype.name());
  std::vector<int64_t> ids;
  for (const double number : numbers_in(piece, name)) {
    if (number != std::floor(number) || !(std::abs(number) < (dtype == kFloat32 ? 0x1p24 : 0x1p53))) {
      fail<ValueError>("{} holds {}, and has {} at or after index {}, but node ids must be exact integers", name,
                       dtype.name(), number, first);
    }
    ids.push_back(static_cast<int64_t>(number));
  }
  return ids;
}

bool store_float(double value, FloatType type, std::byte* to) {
  const FloatTable table{to, 0, type};
  size_of(type) == 2 ? table.store(0, 0, rounded_to_odd(value)) : table.store(0, 0, value);
  return !std::isinf(table.load(0)) || std::isinf(value);
}

}  // namespace featcache
