#pragma once

#include <compare>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "featcache/tiers.h"

namespace featcache {

enum class Domain { kNode, kEdge };

struct FeatureKey {
  Domain domain = Domain::kNode;
  /// Such as "paper" or "author:writes:paper". Empty in a graph with one type.
  std::string type;
  std::string name;

  auto operator<=>(const FeatureKey&) const = default;
};

/// The rows of one feature in a loader's batch: a lease, or an array if the loader gathers.
struct FeatureRows {
  RowLease lease;
  Array array;
};

struct FeatureStoreOptions {
  /// For all features on a disk together. A share is of their bytes.
  Capacity host_cache = 0;
  /// For all features that are not on a device. With it, they put their results on `device`.
  std::optional<Capacity> gpu_cache = std::nullopt;
  int device = 0;
  Policy policy = Policy::kLfu;
  /// As for each cache.
  bool lookahead = true;
  /// As for a HostCache. A table that cannot be shared, as it takes updates or has keys, gets its part of `host_cache`
  /// in each process.
  std::string shared = {};
};

/// The features of a graph by name, under caches that share two budgets. It does not change once made, any thread may
/// call any method, and copies share the caches.
///
/// A budget is split so that every feature can keep the same share of its rows, whatever their width. What one cannot
/// use goes to the others.
class FeatureStore {
 public:
  struct Entry {
    FeatureKey key;
    /// One that is given under several keys gets its caches once, as the first entry says.
    std::shared_ptr<Feature> feature;
    /// A feature of weight 2 keeps twice the share of its rows; one of weight 0 keeps none.
    double weight = 1;
    /// Needed for a KvFeature, which has no row count.
    std::optional<int64_t> expected_rows = std::nullopt;
  };
  struct Request {
    FeatureKey key;
    Array ids;
  };

  explicit FeatureStore(const std::vector<Entry>& entries, const FeatureStoreOptions& options = {});

  /// Sorted.
  [[nodiscard]] std::vector<FeatureKey> keys() const;
  [[nodiscard]] bool contains(const FeatureKey& key) const { return features_.contains(key); }
  /// The feature under its caches. An unknown key is an IndexError.
  [[nodiscard]] const std::shared_ptr<Feature>& at(const FeatureKey& key) const;

  /// The rows of each request. All reads are started before any is waited for, so that their I/O overlaps.
  [[nodiscard]] std::vector<Array> read(const std::vector<Request>& requests, Stream stream = {}) const;

  /// As Feature's, on every feature even if one throws.
  void flush() const;
  void close() const;

 private:
  std::map<FeatureKey, std::shared_ptr<Feature>> features_;
};

}  // namespace featcache
