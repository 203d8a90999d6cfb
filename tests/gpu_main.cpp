// The GPU tests run on a real GPU if one works. Otherwise the program starts again with ptxsim preloaded.
#include <unistd.h>

#include <iostream>

#include "runtime/arrays.h"
#include "support/gpu.h"
#include "support/target.h"

namespace featcache::test {

Placement target() { return Placement::cuda(0); }

std::shared_ptr<Feature> make_cache(const std::shared_ptr<Feature>& fallback, Capacity capacity, Policy policy) {
  return GpuCache::create(fallback, capacity, {.policy = policy});
}

std::vector<std::string> stacks_over_other_files() {
  return {"gpu:30%/safetensors", "gpu:10%/host:30%/int8", "gpu:30%/int4", "gpu:30%/float8"};
}

std::vector<std::string> stacks_under_test() {
  return {"pinned",
          "device",
          "managed",
          "host:30%/disk",
          "host:30%/pinned",
          "gpu:30%/pinned",
          "gpu:30%:lru/pinned",
          "gpu:0/pinned",
          "gpu:5/pinned",
          "gpu:2KiB/pinned",
          "gpu:1GiB/pinned",
          "gpu:30%/pageable",
          "gpu:30%/disk",
          "gpu:10%/host:30%/disk",
          "gpu:2KiB:lru/host:2KiB:lru/pread",
          "gpu:0/host:0/disk",
          "gpu:10%/unpinned:30%/disk",
          "gpu:1GiB/host:1GiB/disk"};
}

Array managed_copy(const ArrayView& array) {
  void* memory = nullptr;
  check_cuda(cudaMallocManaged(&memory, std::max<int64_t>(byte_size(array.shape(), array.dtype()), 1)));
  Array copy =
      Array::borrow(MutableArrayView(memory, array.dtype(), array.shape()), std::shared_ptr<void>(memory, cudaFree));
  copy_array(array, copy.mutable_view(), {});
  return copy;
}

}  // namespace featcache::test

int main(int argc, char** argv) {
  using namespace featcache;
  constexpr int kSkipped = 77;
  if (!test::is_simulated()) {
    try {
      const std::string name = gpu_name(0);
      std::cout << "GPU tests run on a real GPU: " << name << '\n';
    } catch (const Error& error) {
      std::cout << "No real GPU: " << error.what() << std::endl;  // NOLINT(performance-avoid-endl): exec drops buffers.
      const std::string simulator = test::simulator_path();
      const char* preloaded = std::getenv("LD_PRELOAD");
      if (simulator.empty()) return kSkipped;
      if (preloaded != nullptr && simulator == preloaded) return 1;
      setenv("LD_PRELOAD", simulator.c_str(), 1);
      execv("/proc/self/exe", argv);
      return 1;
    }
  } else {
    std::cout << "GPU tests run on ptxsim, a simulator.\n";
  }
  testing::InitGoogleMock(&argc, argv);
  return RUN_ALL_TESTS();
}
