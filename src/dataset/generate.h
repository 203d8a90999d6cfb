#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>

#include "featcache/array.h"

namespace featcache {

/// The defaults are the standard workload of the benchmarks.
struct GenerateOptions {
  int64_t nodes = 1'000'000;
  /// By default 20 for each node.
  std::optional<int64_t> edges = std::nullopt;
  /// float32 values per node.
  int64_t width = 128;
  int64_t classes = 16;
  /// By default a tenth of the nodes.
  std::optional<int64_t> train_nodes = std::nullopt;
  uint64_t seed = 0;
  bool replace = false;
};

/// Writes a power-law graph with shuffled ids, and random features and labels.
void generate_dataset(const std::filesystem::path& folder, const GenerateOptions& options);

/// A new .npy file of floats from -1 to 1. `progress` hears how many of them all are written.
void write_random_features(const std::filesystem::path& path, const Shape& shape, DType dtype, uint64_t key,
                           const std::function<void(int64_t, int64_t)>& progress = {});

}  // namespace featcache
