#include "table/at_exit.h"

#include <cstdlib>
#include <vector>

#include "base/process.h"
#include "base/unheard.h"
#include "table/tier.h"

namespace featcache {
namespace {

struct OpenFeatures {
  struct Entry {
    std::weak_ptr<Feature> feature;
    AtExit how;
  };

  std::mutex mutex;
  std::vector<Entry> entries;
  /// By AtExit. Handlers run in reverse order, so the first feature of each kind registers the handler once more.
  bool registered[3] = {};
};

void finish_open_features(bool may_close) {
  auto& open = process_instance<OpenFeatures>();
  const std::lock_guard lock(open.mutex);
  for (const auto& [held, how] : open.entries) {
    const std::shared_ptr<Feature> feature = held.lock();
    if (!feature) continue;
    const auto finish = may_close && how != AtExit::kFlush ? &Table::close_for_good : &Table::flush;
    print_unheard("the process is ending with an update that was not stored",
                  error_of([&] { (Tier::of(*feature).table().*finish)(); }));
  }
  if (may_close) open.entries.clear();
}

}  // namespace

void finish_at_exit(const std::shared_ptr<Feature>& feature, AtExit how) {
  auto& open = process_instance<OpenFeatures>();
  const std::lock_guard lock(open.mutex);
  std::erase_if(open.entries, [](const auto& entry) { return entry.feature.expired(); });
  open.entries.push_back({feature, how});
  if (!std::exchange(open.registered[static_cast<int>(how)], true))
    std::atexit([] { finish_open_features(/*may_close=*/true); });
}

void flush_before_exit() { finish_open_features(/*may_close=*/false); }

}  // namespace featcache
