#pragma once

#include <unordered_map>
#include <vector>

#include "featcache/dataset.h"
#include "featcache/loader.h"
#include "formats/table_files.h"

namespace featcache::tools {

/// Recomputes batches from a dataset's files with plain reads and loops, and none of the tiers or kernels.
class Verifier {
 public:
  Verifier(const Dataset& data, const TableLocation& features, std::vector<int64_t> fanouts);

  /// Throws an Error that names the first difference. `layers` holds the mean over each block, or nothing.
  void check(const Batch& batch, const std::vector<Array>& layers) const;
  /// From now on nodes[i] should have the row that sources[i] has now.
  void note_update(const Array& nodes, const Array& sources);

 private:
  /// The row of the file that a node should have, and the updates that it has been through. Each of those quantises
  /// it anew, if the table is quantised.
  struct Origin {
    int64_t row = 0;
    int64_t updates = 0;
  };

  [[nodiscard]] Origin origin_of(int64_t node) const;
  void check_block(const Graph& block, std::span<const int64_t> nodes, int64_t fanout) const;
  void check_labels(const Batch& batch, std::span<const int64_t> seeds) const;
  [[nodiscard]] Array read_rows(std::span<const int64_t> nodes) const;

  Graph graph_;
  std::optional<Array> labels_;
  std::vector<int64_t> fanouts_;
  TableFiles table_;
  std::unordered_map<int64_t, Origin> origins_;
};

}  // namespace featcache::tools
