#pragma once

#include <filesystem>

#include "io/file.h"

namespace featcache::tools {

/// Records the process's timeline from its construction on, in the JSON format that Perfetto and Chrome open.
class TraceFile {
 public:
  /// Fails at once if the file exists, or cannot be made.
  explicit TraceFile(const std::filesystem::path& path);
  /// The file appears only now.
  void finish();

 private:
  File file_;
};

}  // namespace featcache::tools
