#pragma once

#include <filesystem>
#include <functional>
#include <vector>

#include "loader/pipeline.h"

namespace featcache {

/// The batches that a loader repeats, and where their rows are to be kept.
struct PackedEpochs {
  std::vector<std::filesystem::path> folders;
  int64_t rank = 0;
  int64_t batches_per_epoch = 0;
  int64_t epochs = 1;
  /// As `SourceBatch::id_lists`, for a batch that is numbered on through the epochs. It must give the same ids whenever
  /// it is asked.
  std::function<std::vector<Array>(int64_t batch)> id_lists;
  /// For ids on a device.
  Stream stream = {};
};

/// The requests, with a pack for each feature whose rows lie in a file. Throws if there is no such feature.
std::vector<FeatureRequest> with_packs(std::vector<FeatureRequest> requests, const PackedEpochs& epochs);

}  // namespace featcache
