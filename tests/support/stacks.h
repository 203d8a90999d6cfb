// Builds the stacks of tiers that target.h describes.
#pragma once

#include "support/readers.h"
#include "support/target.h"

namespace featcache::test {

/// One table, and what it takes to open it again.
class Stack {
 public:
  enum class Access { kReadOnly, kUpdatable };

  /// A table in memory is a copy if it is updatable.
  Stack(std::string layers, const Array& table, Access access);

  [[nodiscard]] const std::shared_ptr<Feature>& top() const { return tiers_.back(); }
  /// From the bottom up.
  [[nodiscard]] const std::vector<std::shared_ptr<Feature>>& tiers() const { return tiers_; }
  [[nodiscard]] bool is_stored() const { return tiers_.front()->placement().kind == Placement::Kind::kDisk; }
  [[nodiscard]] bool writes_back() const { return layers_.find("back:") != std::string::npos; }
  [[nodiscard]] DiskControl& control() { return control_; }

  /// Of a stack that `is_stored`. For a KvFeature the two are the same.
  [[nodiscard]] const std::filesystem::path& file() const { return file_; }
  [[nodiscard]] std::filesystem::path updates() const { return layers_.ends_with("kv") ? file_ : folder_ / "updates"; }
  /// Drops every tier, and deletes what was stored. The next `reopen` finds the table as it first was.
  void discard();

  /// Drops every tier, which nothing else may hold, and opens them anew.
  void reopen();
  /// Leaves the caller as the only owner of the tiers.
  std::shared_ptr<Feature> take_top() { return std::exchange(tiers_, {}).back(); }

 private:
  std::shared_ptr<Feature> open_bottom(const std::string& kind);
  [[nodiscard]] std::shared_ptr<Feature> open_cache(const std::string& layer) const;

  std::string layers_;
  Array table_;
  Access access_;
  TempFolder folder_;
  std::filesystem::path file_;
  DiskControl control_;
  std::vector<std::shared_ptr<Feature>> tiers_;
};

/// `stacks_under_test`, and some of them over a KvFeature.
std::vector<std::string> updatable_stacks();
/// Those, and some whose HostCache writes back.
std::vector<std::string> with_write_back(std::vector<std::string> stacks);

/// For INSTANTIATE_TEST_SUITE_P.
std::string stack_name(const testing::TestParamInfo<std::string>& stack);

/// What `table`, a packed host array, becomes by an update.
void apply_to(const Array& table, const Ids& ids, const ArrayView& values);

}  // namespace featcache::test
