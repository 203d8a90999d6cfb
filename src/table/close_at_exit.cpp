#include "table/close_at_exit.h"

#include <cstdlib>
#include <vector>

#include "base/completion.h"
#include "base/process.h"

namespace featcache {
namespace {

struct OpenFeatures {
  std::mutex mutex;
  std::vector<std::weak_ptr<Feature>> features;
  /// A writer makes more static objects than a reader, so the first of each registers the handler.
  bool registered[2] = {};
};

void close_open_features() {
  auto& open = process_instance<OpenFeatures>();
  const std::lock_guard lock(open.mutex);
  for (const std::weak_ptr<Feature>& entry : std::exchange(open.features, {})) {
    if (const std::shared_ptr<Feature> feature = entry.lock()) error_of([&] { feature->close(); });
  }
}

}  // namespace

void close_at_exit(const std::shared_ptr<Feature>& feature, bool read_only) {
  auto& open = process_instance<OpenFeatures>();
  const std::lock_guard lock(open.mutex);
  std::erase_if(open.features, [](const auto& entry) { return entry.expired(); });
  open.features.push_back(feature);
  if (!std::exchange(open.registered[read_only ? 0 : 1], true)) std::atexit(close_open_features);
}

}  // namespace featcache
