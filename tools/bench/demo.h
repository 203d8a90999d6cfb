#pragma once

#include <cstdint>
#include <filesystem>

namespace featcache::tools {

/// A generated dataset of about 120 MB in a temporary folder, which is removed with this object.
class DemoDataset {
 public:
  explicit DemoDataset(uint64_t seed);
  DemoDataset(const DemoDataset&) = delete;
  DemoDataset& operator=(const DemoDataset&) = delete;
  ~DemoDataset() { remove(); }

  [[nodiscard]] std::filesystem::path folder() const { return parent_ / "demo"; }

 private:
  void remove() const;

  std::filesystem::path parent_;
};

}  // namespace featcache::tools
