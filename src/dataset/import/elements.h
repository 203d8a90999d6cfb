// Converting the elements of packed host arrays.
#pragma once

#include <string>
#include <vector>

#include "featcache/array.h"
#include "runtime/floats.h"

namespace featcache {

/// Throws unless all are integers, or floats that are whole and exact. Messages speak of `name`, from index `first` on.
std::vector<int64_t> ids_in(const Array& piece, const std::string& name, int64_t first);
/// Throws unless they are real numbers or bools.
std::vector<double> numbers_in(const Array& piece, const std::string& name);

/// Rounds once, to nearest even. Returns false if a finite value is too large for the type.
bool store_float(double value, FloatType type, std::byte* to);

}  // namespace featcache
