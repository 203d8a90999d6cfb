#pragma once

#include <filesystem>

namespace featcache::tools {

/// Describes the dataset on standard output. It reads the files' headers and the offsets, in little memory.
void print_info(const std::filesystem::path& folder, bool as_json);

/// Throws an IoError for the first fault in any part but the values of the features and the labels.
void check_dataset(const std::filesystem::path& folder);

}  // namespace featcache::tools
