#pragma once

#include <cstdint>
#include <string>
#include <type_traits>

namespace featcache {

/// The type of an array's elements. Tiers move bytes, so they serve every type.
struct DType {
  /// kOpaque stands for any other fixed-size type, such as a record or a padded string.
  enum class Kind { kBool, kInt, kUInt, kFloat, kBFloat, kComplex, kOpaque };

  Kind kind = Kind::kFloat;
  int64_t bytes = 4;

  /// NumPy's name, such as "float32".
  [[nodiscard]] std::string name() const;
  bool operator==(const DType&) const = default;
};

inline constexpr DType kBool{DType::Kind::kBool, 1};
inline constexpr DType kUInt8{DType::Kind::kUInt, 1};
inline constexpr DType kInt32{DType::Kind::kInt, 4};
inline constexpr DType kInt64{DType::Kind::kInt, 8};
inline constexpr DType kUInt64{DType::Kind::kUInt, 8};
/// e4m3. It only describes a raw file, whose rows are read as float32.
inline constexpr DType kFloat8{DType::Kind::kFloat, 1};
inline constexpr DType kFloat16{DType::Kind::kFloat, 2};
inline constexpr DType kBFloat16{DType::Kind::kBFloat, 2};
inline constexpr DType kFloat32{DType::Kind::kFloat, 4};
inline constexpr DType kFloat64{DType::Kind::kFloat, 8};

template <class T>
  requires std::is_arithmetic_v<T>
constexpr DType dtype_of() {
  if (std::is_same_v<std::remove_cv_t<T>, bool>) return kBool;
  if (std::is_floating_point_v<T>) return {DType::Kind::kFloat, sizeof(T)};
  return {std::is_signed_v<T> ? DType::Kind::kInt : DType::Kind::kUInt, sizeof(T)};
}

}  // namespace featcache
