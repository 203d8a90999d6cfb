#pragma once

#include <filesystem>

namespace featcache::tools {

/// `featcache compact`: shows its progress, then says what it wrote.
void run_compact(const std::filesystem::path& file, const std::filesystem::path& updates,
                 const std::filesystem::path& out);

}  // namespace featcache::tools
