#pragma once

#include <filesystem>

namespace featcache::tools {

/// A new folder in $TMPDIR or /var/tmp, which is removed with this object. /tmp is often in memory.
class ScratchFolder {
 public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  [[nodiscard]] std::filesystem::path operator/(const std::filesystem::path& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

}  // namespace featcache::tools
