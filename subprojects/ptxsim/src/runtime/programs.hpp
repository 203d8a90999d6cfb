// The device code that the program has registered. Nothing is unpacked or decoded before its first use.
#pragma once

#include <optional>

#include "memory/address_space.hpp"
#include "ptx/kernel.hpp"

namespace ptxsim {

/// A kernel made ready for one device.
struct Function {
  Kernel kernel;
  int ptx_arch = 0;
  std::optional<int> max_dynamic_shared_bytes{};  ///< Set by cudaFuncSetAttribute.
};

/// Registration runs before main and whenever a library is loaded. It does not start the runtime.
/// `wrapper` is the argument of __cudaRegisterFatBinary, and `stub` the host function that stands for the kernel.
void* register_module(const void* wrapper);
void register_function(void* module, const void* stub, const char* symbol);

/// The result lasts for ever. Fails with cudaErrorNoKernelImageForDevice where hardware would.
Function& load_function(const void* stub, int device, AddressSpace& memory);

}  // namespace ptxsim
