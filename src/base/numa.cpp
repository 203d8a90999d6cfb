#include "base/numa.h"

#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <fstream>

namespace featcache {
namespace {

/// The numbers of the folder's entries that are named like `prefix` and a number, ascending.
std::vector<int> numbered_entries(const std::filesystem::path& folder, std::string_view prefix) {
  std::vector<int> numbers;
  std::error_code unreadable;
  for (const auto& entry : std::filesystem::directory_iterator(folder, unreadable)) {
    const std::string name = entry.path().filename();
    int number = 0;
    if (name.starts_with(prefix) &&
        std::from_chars(name.data() + prefix.size(), name.data() + name.size(), number).ec == std::errc())
      numbers.push_back(number);
  }
  std::ranges::sort(numbers);
  return numbers;
}

void set_memory_policy(void* pages, int64_t bytes, int policy, const std::vector<int>& nodes) {
  constexpr int kMostNodes = 1024;
  uint64_t mask[kMostNodes / 64] = {};
  for (const int node : nodes) {
    if (node < kMostNodes) mask[node / 64] |= uint64_t{1} << node % 64;
  }
  syscall(SYS_mbind, pages, bytes, policy, mask, kMostNodes + 1, 0);  // The kernel reads one bit fewer than it is told.
}

}  // namespace

NumaLayout NumaLayout::read(const std::filesystem::path& root) {
  NumaLayout layout{root, {}};
  const std::filesystem::path nodes = root / "sys/devices/system/node";
  for (const int node : numbered_entries(nodes, "node")) {
    if (std::vector<int> cpus = numbered_entries(nodes / ("node" + std::to_string(node)), "cpu"); !cpus.empty())
      layout.cpus_by_node[node] = std::move(cpus);
  }
  return layout;
}

const NumaLayout& NumaLayout::of_machine() {
  static const NumaLayout* const layout = new NumaLayout(read());  // Outlives features in static storage.
  return *layout;
}

std::optional<int> NumaLayout::node_of_pci_device(const std::string& address) const {
  int node = -1;
  const bool is_known = static_cast<bool>(std::ifstream(root / "sys/bus/pci/devices" / address / "numa_node") >> node);
  return is_known && cpus_by_node.contains(node) ? std::optional(node) : std::nullopt;
}

void prefer_node(void* pages, int64_t bytes, int node) { set_memory_policy(pages, bytes, MPOL_PREFERRED, {node}); }

void interleave_over_nodes(void* pages, int64_t bytes, const NumaLayout& layout) {
  std::vector<int> nodes;
  nodes.reserve(layout.cpus_by_node.size());
  for (const auto& entry : layout.cpus_by_node) nodes.push_back(entry.first);
  set_memory_policy(pages, bytes, MPOL_INTERLEAVE, nodes);
}

}  // namespace featcache
