#pragma once

#include <functional>
#include <span>
#include <vector>

#include "io/file.h"

namespace featcache {

/// Edges in a scratch file, in the order in which they came. They are given as source, destination, source, ...
class EdgeSpool {
 public:
  explicit EdgeSpool(File file) : file_(std::move(file)) {}

  void add(std::span<const int64_t> ends);
  /// The `last_time`, it frees what it has read.
  void for_each_block(const std::function<void(std::span<const int64_t>)>& visit, bool last_time = false) const;

  [[nodiscard]] int64_t count() const { return count_; }
  [[nodiscard]] bool destinations_ascend() const { return destinations_ascend_; }

 private:
  struct Block {
    int64_t ends;
    /// Its ids are stored as uint32.
    bool narrow;
  };

  File file_;
  std::vector<Block> blocks_;
  int64_t count_ = 0;
  int64_t last_destination_ = 0;
  bool destinations_ascend_ = true;
};

}  // namespace featcache
