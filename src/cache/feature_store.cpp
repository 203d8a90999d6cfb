#include "featcache/feature_store.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/completion.h"
#include "base/fail.h"
#include "cache/cache_layout.h"
#include "cache/shared/shared_cache.h"
#include "runtime/arrays.h"
#include "table/tier.h"

namespace featcache {
namespace {

/// Tables up to this size are cached whole, the smallest first, from a sixteenth of the budget.
constexpr int64_t kTinyTableBytes = int64_t{1} << 20;
constexpr int64_t kBudgetPerByteOfTinyTables = 16;

std::string key_text(const FeatureKey& key) {
  return fmt::format("({}, {:?}, {:?})", key.domain == Domain::kNode ? "node" : "edge", key.type, key.name);
}

/// A distinct feature, with the caches that it has got so far.
struct Stack {
  const FeatureStore::Entry* entry;
  CachedRows rows;
  std::shared_ptr<Feature> top;
};

Stack stack_of(const FeatureStore::Entry& entry, bool caching) {
  const std::string name = key_text(entry.key);
  if (!entry.feature) fail<ValueError>("the feature {} is null", name);
  if (!std::isfinite(entry.weight) || entry.weight < 0)
    fail<ValueError>("the weight of {} is {}, but must be finite and not negative", name, entry.weight);
  const Table& table = Tier::of(*entry.feature).table();
  int64_t rows = table.schema().num_rows;
  if (rows == Feature::kNoRowCount) {
    rows = entry.expected_rows.value_or(caching && entry.weight > 0 ? -1 : 0);
    if (rows < 0) fail<ValueError>("{} has no row count, so it needs expected_rows to get a share of the caches", name);
    static_cast<void>(byte_size(with_rows(rows, table.format().row_shape), table.format().dtype));
  }
  return {&entry, {rows, table.stored_row_bytes(), table.schema().updatable()}, entry.feature};
}

/// Each stack's bytes: in proportion to its weight and to what all of its rows would take, up to what it can use.
std::vector<int64_t> split_budget(const std::vector<Stack*>& stacks, Capacity capacity, int32_t ways,
                                  const FeatureStoreOptions& options) {
  struct Claimant {
    size_t index;
    long double pull;
    int64_t most;
  };
  // Processes that share caches must find the same sizes, whether or not each of them looks ahead.
  const bool lookahead = options.lookahead && (options.shared.empty() || ways != kHostWays);
  std::vector<Claimant> claimants;
  long double table_bytes = 0;
  for (size_t i = 0; i < stacks.size(); ++i) {
    const CachedRows& rows = stacks[i]->rows;
    const auto plan = [&](int64_t count, bool spare, int64_t budget) {
      return CacheLayout::plan(budget, {count, rows.row_bytes, spare, lookahead}, ways, options.policy);
    };
    // What a row costs in a cache that cannot hold them all.
    const CacheLayout part =
        plan(int64_t{1} << 20, false, (std::min<int64_t>(rows.row_bytes, int64_t{1} << 40) + 16) << 16);
    table_bytes += static_cast<long double>(rows.count) * rows.row_bytes;
    const long double pull = static_cast<long double>(rows.count) * part.total_bytes() /
                             std::max<int64_t>(part.slots(), 1) * stacks[i]->entry->weight;
    if (pull > 0) claimants.push_back({i, pull, plan(rows.count, rows.updatable, INT64_MAX / 4).total_bytes()});
  }
  int64_t left = capacity.bytes(static_cast<int64_t>(std::min(table_bytes, 0x1p62L)));
  std::vector<int64_t> shares(stacks.size());
  // A tiny table is wanted by nearly every batch, and its share would be a row or two.
  std::ranges::sort(claimants, std::greater(), &Claimant::most);
  for (int64_t room = left / kBudgetPerByteOfTinyTables;
       !claimants.empty() && claimants.back().most <= std::min(room, kTinyTableBytes); claimants.pop_back()) {
    const int64_t bytes = shares[claimants.back().index] = claimants.back().most;
    room -= bytes;
    left -= bytes;
  }
  // Those that are soonest satisfied come first, so that the rest share what they leave.
  std::ranges::sort(claimants, {}, [](const Claimant& claimant) { return claimant.most / claimant.pull; });
  for (auto next = claimants.begin(); next != claimants.end(); ++next) {
    const long double pulls =
        std::accumulate(next, claimants.end(), 0.0L, [](long double sum, const auto& one) { return sum + one.pull; });
    left -= shares[next->index] = std::min({next->most, left, static_cast<int64_t>(left * (next->pull / pulls))});
  }
  return shares;
}

template <class Keep>
std::vector<Stack*> stacks_where(std::vector<Stack>& stacks, const Keep& keep) {
  std::vector<Stack*> kept;
  for (Stack& stack : stacks) {
    if (keep(stack.entry->feature->placement())) kept.push_back(&stack);
  }
  return kept;
}

void add_caches(std::vector<Stack>& stacks, const FeatureStoreOptions& options) {
  const std::vector<Stack*> on_disk =
      stacks_where(stacks, [](Placement where) { return where.kind == Placement::Kind::kDisk; });
  const std::vector<int64_t> host_bytes = split_budget(on_disk, options.host_cache, kHostWays, options);
  // Pinning starts CUDA on the current device.
  std::optional<cuda::DeviceScope> scope;
  if (options.gpu_cache) scope.emplace(options.device);
  for (size_t i = 0; i < on_disk.size(); ++i) {
    if (host_bytes[i] == 0) continue;
    HostCacheOptions own{options.policy, options.gpu_cache.has_value(), options.lookahead};
    if (!options.shared.empty() && why_not_shared(*on_disk[i]->top).empty())
      own.shared = fmt::format("{} {}", options.shared, key_text(on_disk[i]->entry->key));
    on_disk[i]->top = HostCache::create(on_disk[i]->top, host_bytes[i], own);
  }
  if (!options.gpu_cache) return;

  const std::vector<Stack*> off_device = stacks_where(stacks, [](Placement where) { return !where.on_device(); });
  const std::vector<int64_t> gpu_bytes = split_budget(off_device, *options.gpu_cache, kDeviceWays, options);
  for (size_t i = 0; i < off_device.size(); ++i)
    off_device[i]->top =
        GpuCache::create(off_device[i]->top, gpu_bytes[i], {options.device, options.policy, options.lookahead});
}

void call_on_all(const std::map<FeatureKey, std::shared_ptr<Feature>>& features, void (Feature::*method)()) {
  std::exception_ptr first;
  for (const auto& entry : features) {
    const std::exception_ptr error = error_of([&] { (*entry.second.*method)(); });
    if (!first) first = error;
  }
  if (first) std::rethrow_exception(first);
}

}  // namespace

FeatureStore::FeatureStore(const std::vector<Entry>& entries, const FeatureStoreOptions& options) {
  const bool caching = options.gpu_cache || options.host_cache.bytes(INT64_MAX / 4) > 0;
  std::vector<Stack> stacks;
  const auto stack_for = [&stacks](const Entry& entry) {
    return std::ranges::find(stacks, entry.feature, [](const Stack& stack) { return stack.entry->feature; });
  };
  for (const Entry& entry : entries) {
    if (!features_.emplace(entry.key, nullptr).second) fail<ValueError>("{} is given twice", key_text(entry.key));
    if (stack_for(entry) == stacks.end()) stacks.push_back(stack_of(entry, caching));
    if (const Placement where = entry.feature->placement();
        options.gpu_cache && where.on_device() && where.device != options.device) {
      fail<PlacementError>("{} is on {}, but the store is for cuda:{}", key_text(entry.key), where.name(),
                           options.device);
    }
  }
  add_caches(stacks, options);
  for (const Entry& entry : entries) features_[entry.key] = stack_for(entry)->top;
}

std::vector<FeatureKey> FeatureStore::keys() const {
  std::vector<FeatureKey> keys;
  keys.reserve(features_.size());
  for (const auto& entry : features_) keys.push_back(entry.first);
  return keys;
}

const std::shared_ptr<Feature>& FeatureStore::at(const FeatureKey& key) const {
  if (const auto found = features_.find(key); found != features_.end()) return found->second;
  std::string known;
  for (const auto& entry : features_) known += fmt::format("{}{}", known.empty() ? "" : ", ", key_text(entry.first));
  fail<IndexError>("there is no feature {}; the store has {}", key_text(key), known.empty() ? "none" : known);
}

std::vector<Array> FeatureStore::read(const std::vector<Request>& requests, Stream stream) const {
  std::vector<Future<Array>> futures;
  futures.reserve(requests.size());
  std::exception_ptr first = error_of([&] {
    for (const Request& request : requests) futures.push_back(at(request.key)->read_async(request.ids, stream));
  });
  // Even after an error, as the caller may free borrowed ids once this returns.
  std::vector<Array> rows;
  for (const Future<Array>& future : futures) {
    const std::exception_ptr error = error_of([&] { rows.push_back(future.wait()); });
    if (!first) first = error;
  }
  if (first) std::rethrow_exception(first);
  return rows;
}

void FeatureStore::flush() const { call_on_all(features_, &Feature::flush); }

void FeatureStore::close() const { call_on_all(features_, &Feature::close); }

}  // namespace featcache
