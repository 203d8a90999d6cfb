#include "bench/demo.h"

#include <cerrno>
#include <cstdlib>

#include "core/fail.h"
#include "dataset/generate.h"
#include "featcache/device.h"

namespace featcache::tools {
namespace {

/// /tmp is often in memory, and the demo is about the disk.
std::filesystem::path make_temporary_folder() {
  const char* chosen = std::getenv("TMPDIR");
  const std::string base = chosen != nullptr && *chosen != '\0' ? chosen : "/var/tmp";
  std::string path = base + "/featcache-XXXXXX";
  if (mkdtemp(path.data()) == nullptr) {
    fail<IoError>("cannot generate a graph in {}: {}; set TMPDIR to a folder on the disk to try", base,
                  errno_text(errno));
  }
  return path;
}

}  // namespace

DemoDataset::DemoDataset(uint64_t seed) : parent_(make_temporary_folder()) {
  try {
    generate_dataset(folder(), {.nodes = 200'000, .seed = seed});
  } catch (...) {
    remove();
    throw;
  }
  release_idle_memory(Placement::cpu());  // Or they would count towards the job's memory.
}

void DemoDataset::remove() const {
  std::error_code ignored;
  std::filesystem::remove_all(parent_, ignored);
}

}  // namespace featcache::tools
