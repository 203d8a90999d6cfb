#pragma once

#include <filesystem>

namespace featcache::tools {

/// Checks the whole graph and the splits, then describes the dataset on standard output.
void print_info(const std::filesystem::path& folder, bool as_json);

}  // namespace featcache::tools
