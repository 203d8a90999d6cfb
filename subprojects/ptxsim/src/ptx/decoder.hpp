// PTX tokens to a runnable kernel.
#pragma once

#include <functional>

#include "ptx/kernel.hpp"
#include "ptx/source.hpp"

namespace ptxsim {

/// Gives the device address of a .global or .const variable. The first call for a name allocates it, with `initial`
/// as its first bytes and zeros after them.
using PlaceVariable = std::function<uint64_t(const Declaration&, const std::vector<std::byte>& initial)>;

/// Decodes the entry named `symbol`, with the functions that it calls inlined. The kernel refers to the text of
/// `source`. An unknown opcode, modifier or symbol stops the program.
Kernel decode_kernel(const Source& source, const std::string& symbol, const PlaceVariable& place_variable);

}  // namespace ptxsim
