#include "support/gpu.h"

#include <dlfcn.h>

#include <filesystem>

#include "support/processes.h"
#include "test_paths.h"

namespace featcache::test {

void check_cuda(cudaError_t code) {
  if (code != cudaSuccess) throw std::runtime_error(cudaGetErrorString(code));
}

UserStream::UserStream(int device) {
  int current = 0;
  check_cuda(cudaGetDevice(&current));
  check_cuda(cudaSetDevice(device));
  check_cuda(cudaStreamCreateWithFlags(&handle_, cudaStreamNonBlocking));
  check_cuda(cudaSetDevice(current));
}

UserStream::~UserStream() {
  cudaStreamSynchronize(handle_);
  cudaStreamDestroy(handle_);
}

bool is_simulated() { return dlsym(RTLD_DEFAULT, "ptxsim_reset_counts") != nullptr; }

std::string simulator_path() {
  const char* moved = std::getenv("FEATCACHE_TEST_SIMULATOR");
  const std::string path = moved != nullptr ? moved : SIMULATOR_PATH;
  return std::filesystem::exists(path) ? path : "";
}

bool enter_simulation(std::vector<std::string> settings) {
  if (std::getenv("FEATCACHE_TEST_ALONE") != nullptr) return true;
  if (simulator_path().empty()) {
    [] { GTEST_SKIP() << "ptxsim was not built"; }();
    return false;
  }
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  // With this program's shard number, the child would mostly leave its one test to another shard.
  settings.insert(settings.end(), {"FEATCACHE_TEST_ALONE=1", "LD_PRELOAD=" + simulator_path(), "GTEST_TOTAL_SHARDS=1",
                                   "GTEST_SHARD_INDEX=0"});
  const std::string filter = std::string("--gtest_filter=") + test.test_suite_name() + "." + test.name();
  const Outcome outcome = run_program({std::filesystem::read_symlink("/proc/self/exe"), filter}, settings);
  EXPECT_TRUE(outcome.status == 0 && outcome.out.find("[  PASSED  ] 1 test") != std::string::npos)
      << outcome.out << outcome.err;
  return false;
}

}  // namespace featcache::test
