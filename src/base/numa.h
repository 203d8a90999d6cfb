// The machine's NUMA nodes, and where memory is taken from. Placement only affects speed, so it fails in silence.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace featcache {

struct NumaLayout {
  /// `root` holds sys/. A system that tells nothing has no nodes.
  static NumaLayout read(const std::filesystem::path& root = "/");
  static const NumaLayout& of_machine();

  [[nodiscard]] bool has_several_nodes() const { return cpus_by_node.size() > 1; }
  /// The address reads like "0000:3b:00.0".
  [[nodiscard]] std::optional<int> node_of_pci_device(const std::string& address) const;

  std::filesystem::path root;
  /// Ascending. Nodes without CPUs, such as a GPU's own memory, are left out.
  std::map<int, std::vector<int>> cpus_by_node;
};

/// Both are for whole pages that have not been touched yet. The first takes them from the node while that has room, and
/// the second from each node in turn.
void prefer_node(void* pages, int64_t bytes, int node);
void interleave_over_nodes(void* pages, int64_t bytes, const NumaLayout& layout);

}  // namespace featcache
