#include "base/limits.h"

#include <map>

#include "support/tables.h"

namespace featcache::test {
namespace {

/// The files are below sys/fs/cgroup.
GroupLimits limits_with(const std::string& membership, const std::map<std::string, std::string>& files) {
  const TempFolder root;
  const auto put = [&](const std::string& name, const std::string& text) {
    std::filesystem::create_directories((root / name).parent_path());
    write_file(root / name, text);
  };
  put("proc/self/cgroup", membership);
  for (const auto& [name, text] : files) put("sys/fs/cgroup/" + name, text);
  return GroupLimits::read(root / "");
}

TEST(Limits, ASchedulersJobHasTheTightestOfItsGroups) {
  const GroupLimits limits = limits_with("0::/slurm/job:7/task\n", {{"slurm/memory.max", "9000\n"},
                                                                    {"slurm/cpu.max", "250000 100000\n"},
                                                                    {"slurm/job:7/memory.max", "5000\n"},
                                                                    {"slurm/job:7/task/memory.max", "max\n"},
                                                                    {"slurm/job:7/task/cpu.max", "max 100000\n"},
                                                                    {"other/memory.max", "10\n"}});
  EXPECT_EQ(limits.memory_bytes, 5000);
  EXPECT_EQ(limits.cpus, 3);
}

TEST(Limits, AContainerOfVersionOneHasThoseAtTheTop) {
  const GroupLimits limits =
      limits_with("4:memory:/docker/ab\n3:cpu,cpuacct:/docker/ab\n", {{"memory/memory.limit_in_bytes", "7000\n"},
                                                                      {"cpu,cpuacct/cpu.cfs_quota_us", "50000\n"},
                                                                      {"cpu,cpuacct/cpu.cfs_period_us", "100000\n"}});
  EXPECT_EQ(limits.memory_bytes, 7000);
  EXPECT_EQ(limits.cpus, 1);
}

TEST(Limits, ThereMayBeNone) {
  const GroupLimits limits =
      limits_with("1:cpu:/\n0::/\n", {{"cpu/cpu.cfs_quota_us", "-1\n"}, {"cpu/cpu.cfs_period_us", "100000\n"}});
  EXPECT_FALSE(limits.memory_bytes || limits.cpus);
}

}  // namespace
}  // namespace featcache::test
