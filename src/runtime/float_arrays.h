// Checking arrays of floats. `what` names the array in messages, in the plural: "the weights".
#pragma once

#include <string_view>

#include "featcache/array.h"
#include "runtime/floats.h"

namespace featcache {

/// Throws for any other dtype.
FloatType float_type(DType dtype, std::string_view what);
DType dtype_of(FloatType type);

/// Throws unless the array has packed rows of aligned floats.
FloatTable float_table(const ArrayView& array, std::string_view what);

/// For an edge whose row of checked `weights`, wherever they lie, fails `is_weight`.
[[noreturn]] void reject_weight(const ArrayView& weights, int64_t edge, Stream stream);

}  // namespace featcache
