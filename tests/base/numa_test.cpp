#include "base/numa.h"

#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <future>

#include "base/threads.h"
#include "runtime/pages.h"
#include "support/processes.h"
#include "support/tables.h"

namespace featcache::test {
namespace {

std::vector<int> cpus_of_this_thread() {
  cpu_set_t set;
  sched_getaffinity(0, sizeof set, &set);
  std::vector<int> cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &set)) cpus.push_back(cpu);
  }
  return cpus;
}

std::vector<int> cpus_of_a_worker() {
  const auto cpus = std::make_shared<std::promise<std::vector<int>>>();
  cpu_workers().post([cpus] { cpus->set_value(cpus_of_this_thread()); });
  return cpus->get_future().get();
}

std::vector<int> cpus_of_a_new_thread() {
  std::vector<int> cpus;
  start_thread([&] { cpus = cpus_of_this_thread(); }).join();
  return cpus;
}

TEST(Numa, TheLayoutIsReadAsTheKernelGivesIt) {
  const TempFolder root;
  for (const char* entry : {"node0/cpu0", "node0/cpu10", "node0/cpu2", "node0/cpulist", "node0/cpumap", "node1/cpu1",
                            "node1/memory7", "node2/memory8", "power", "online"})
    std::filesystem::create_directories(root / "sys/devices/system/node" / entry);
  for (const auto& [address, node] : {std::pair("0000:3b:00.0", "1\n"), std::pair("0000:af:00.0", "-1\n")}) {
    std::filesystem::create_directories(root / "sys/bus/pci/devices" / address);
    write_file(root / "sys/bus/pci/devices" / address / "numa_node", node);
  }
  const NumaLayout layout = NumaLayout::read(root / "");
  EXPECT_EQ(layout.cpus_by_node, (std::map<int, std::vector<int>>{{0, {0, 2, 10}}, {1, {1}}}));
  EXPECT_EQ(layout.node_of_pci_device("0000:3b:00.0"), 1);
  EXPECT_EQ(layout.node_of_pci_device("0000:af:00.0"), std::nullopt);
  EXPECT_EQ(layout.node_of_pci_device("0000:01:00.0"), std::nullopt);
  EXPECT_TRUE(NumaLayout::read(root / "absent").cpus_by_node.empty());
}

TEST(Numa, TheKernelTakesThePoliciesForPages) {
  const std::shared_ptr<std::byte> pages = map_pages(1 << 20, InChild::kCopied);
  const auto policy = [&] {
    int mode = -1;
    syscall(SYS_get_mempolicy, &mode, nullptr, 0, pages.get(), MPOL_F_ADDR);
    return mode;
  };
  const NumaLayout& machine = NumaLayout::of_machine();
  if (policy() < 0 || machine.cpus_by_node.empty()) GTEST_SKIP() << "the system allows no memory policies";
  prefer_node(pages.get(), 1 << 20, machine.cpus_by_node.begin()->first);
  EXPECT_EQ(policy(), MPOL_PREFERRED);
  interleave_over_nodes(pages.get(), 1 << 20, machine);
  EXPECT_EQ(policy(), MPOL_INTERLEAVE);
}

TEST(Numa, TheLibrarysThreadsKeepNearOneGpuAndAreFreeAmongSeveral) {
  const std::vector<int> all = cpus_of_this_thread();
  if (all.size() < 2) GTEST_SKIP() << "there is only one CPU";
  EXPECT_TRUE(passes_in_child([&] {
    EXPECT_EQ(cpus_of_a_worker(), all);
    keep_threads_near_gpu({all[1], CPU_SETSIZE + 5});
    EXPECT_EQ(cpus_of_a_worker(), std::vector{all[1]});
    EXPECT_EQ(cpus_of_a_new_thread(), std::vector{all[1]});
    EXPECT_EQ(cpus_of_this_thread(), all);
    keep_threads_near_gpu({all[0]});
    EXPECT_EQ(cpus_of_a_worker(), all);
    EXPECT_EQ(cpus_of_a_new_thread(), all);
  }));
  EXPECT_TRUE(passes_in_child([&] {
    keep_threads_near_gpu({all.back() + 1});
    EXPECT_EQ(cpus_of_a_worker(), all) << "the process was not given that CPU";
  }));
}

}  // namespace
}  // namespace featcache::test
