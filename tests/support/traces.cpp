#include "support/traces.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <unordered_set>

#include "base/portable.h"

namespace featcache::test {
namespace {

int64_t skewed_id(int64_t rows, uint64_t word) {
  const auto rank =
      static_cast<uint64_t>(std::pow(static_cast<double>(word) / 0x1p64, 3.5) * static_cast<double>(rows));
  return static_cast<int64_t>(scale_to(mix(rank + 1), rows));
}

}  // namespace

Ids skewed_ids(int64_t rows, int64_t count, uint64_t seed) {
  Ids ids;
  for (int64_t i = 0; i < count; ++i) ids.push_back(skewed_id(rows, random_word(mix(seed), i)));
  return ids;
}

std::vector<Ids> skewed_trace(int64_t rows, int64_t batches, int64_t batch_size, uint64_t seed) {
  std::vector<Ids> trace(batches);
  uint64_t draws = 0;
  for (Ids& batch : trace) {
    for (std::unordered_set<int64_t> seen; std::ssize(batch) < batch_size;) {
      const int64_t id = skewed_id(rows, random_word(mix(seed), draws++));
      if (seen.insert(id).second) batch.push_back(id);
    }
  }
  return trace;
}

int64_t optimal_hits(const std::vector<Ids>& trace, int64_t slots) {
  std::unordered_map<int64_t, std::vector<size_t>> uses_left;
  for (size_t batch = trace.size(); batch-- > 0;) {
    for (const int64_t id : trace[batch]) uses_left[id].push_back(batch);
  }
  int64_t hits = 0;
  std::unordered_set<int64_t> cached;
  for (const Ids& batch : trace) {
    for (const int64_t id : batch) {
      hits += cached.insert(id).second ? 0 : 1;
      uses_left[id].pop_back();
    }
    std::vector<std::pair<size_t, int64_t>> by_next_use;
    by_next_use.reserve(cached.size());
    for (const int64_t id : cached)
      by_next_use.emplace_back(uses_left[id].empty() ? SIZE_MAX : uses_left[id].back(), id);
    std::sort(by_next_use.begin(), by_next_use.end());
    for (size_t rank = slots; rank < by_next_use.size(); ++rank) cached.erase(by_next_use[rank].second);
  }
  return hits;
}

double hit_rate(int64_t hits, const std::vector<Ids>& trace) {
  size_t ids = 0;
  for (const Ids& batch : trace) ids += batch.size();
  return static_cast<double>(hits) / static_cast<double>(ids);
}

}  // namespace featcache::test
