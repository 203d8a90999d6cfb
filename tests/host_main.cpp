#include <hwy/targets.h>

#include "support/target.h"

namespace featcache::test {

Placement target() { return Placement::cpu(); }

std::shared_ptr<Feature> make_cache(const std::shared_ptr<Feature>& fallback, Capacity capacity, Policy policy) {
  return HostCache::create(fallback, capacity, {policy});
}

std::vector<std::string> stacks_over_other_files() {
  return {"files", "host:30%/raw", "host:30%/safetensors", "int8", "host:30%/int4", "host:10%/host:30%/float8"};
}

std::vector<std::string> stacks_under_test() {
  return {"pageable",
          "disk",
          "pread",
          "buffered",
          "host:30%/pageable",
          "host:30%/disk",
          "host:30%:lru/pread",
          "host:0/disk",
          "host:5/disk",
          "host:2KiB/disk",
          "host:1GiB/disk",
          "host:10%:lru/host:40%/disk"};
}

Array managed_copy(const ArrayView& /*array*/) { throw std::logic_error("the host tests have no managed memory"); }

}  // namespace featcache::test

int main(int argc, char** argv) {
  // The kernels that a CPU without AVX2 gets.
  if (std::getenv("FEATCACHE_TEST_SCALAR") != nullptr) hwy::DisableTargets(~int64_t{HWY_SCALAR | HWY_EMU128});
  testing::InitGoogleMock(&argc, argv);
  return RUN_ALL_TESTS();
}
