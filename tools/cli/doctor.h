#pragma once

#include <filesystem>

namespace featcache::tools {

/// Examines the GPUs, the memory and the disk that `folder` is on, and prints what it finds, each problem with its
/// cure. Throws only if there is no such folder.
void print_diagnosis(const std::filesystem::path& folder, bool as_json);

}  // namespace featcache::tools
