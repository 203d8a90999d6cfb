#include "featcache/dtype.h"

#include <fmt/core.h>

namespace featcache {

std::string DType::name() const {
  const auto sized = [this](const char* family) { return fmt::format("{}{}", family, bytes * 8); };
  switch (kind) {
    case Kind::kBool: return "bool";
    case Kind::kInt: return sized("int");
    case Kind::kUInt: return sized("uint");
    case Kind::kFloat: return sized("float");
    case Kind::kBFloat: return sized("bfloat");
    case Kind::kComplex: return sized("complex");
    case Kind::kOpaque: break;
  }
  return sized("void");
}

}  // namespace featcache
