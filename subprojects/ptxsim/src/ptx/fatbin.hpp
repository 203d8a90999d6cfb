// Reads the container in which nvcc embeds device code. Its layout is undocumented, and was read off nvcc 13.0's
// output.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace ptxsim {

/// One compilation of a translation unit. It points into the program's own image.
struct Image {
  bool is_ptx;
  int arch;  ///< 80 for sm_80 or compute_80.
  const std::byte* entry;
};

/// `wrapper` is the argument of __cudaRegisterFatBinary.
std::vector<Image> list_images(const void* wrapper);

std::string extract_ptx(const Image& image);

}  // namespace ptxsim
