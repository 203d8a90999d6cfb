#include "featcache/device.h"

#include <charconv>

#include "base/fail.h"
#include "runtime/cuda.h"
#include "runtime/tuning.h"

namespace featcache {

Placement::Placement(std::string_view name) {
  constexpr std::string_view kPrefix = "cuda:";
  if (name == "cpu") return;
  if (name == "pinned") {
    *this = pinned();
    return;
  }
  int index = name == "cuda" ? 0 : -1;
  if (name.starts_with(kPrefix)) {
    const char* end = name.data() + name.size();
    if (std::from_chars(name.data() + kPrefix.size(), end, index).ptr != end) index = -1;
  }
  if (index < 0) fail<ValueError>("'{}' is not a device; use cpu, pinned or cuda:N", name);
  *this = cuda(index);
}

std::string Placement::name() const {
  switch (kind) {
    case Kind::kPageable: return "cpu";
    case Kind::kPinned: return "pinned";
    case Kind::kDevice: return fmt::format("cuda:{}", device);
    case Kind::kManaged: return fmt::format("managed memory of cuda:{}", device);
    case Kind::kDisk: break;
  }
  return "disk";
}

Tuning& tuning() {
  static Tuning sizes;
  return sizes;
}

int num_gpus() { return cuda::device_count(); }

std::string gpu_name(int device) {
  cuda::require_device(device);
  return cuda::device_info(device).name;
}

void synchronize(Placement where, Stream stream) {
  if (!where.on_device()) return;
  const cuda::DeviceScope scope(where.device, stream);
  cuda::synchronize(stream);
}

}  // namespace featcache
