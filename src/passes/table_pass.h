// What the jobs that read a whole table and write another have in common.
#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

#include "table/tier.h"

namespace featcache {

/// The tier that a pass reads, which lives as long as the feature. Throws unless the feature has a row count and rows
/// of floats, and `output` is none of its files. `job` is for messages.
Tier& input_of_pass(const std::shared_ptr<Feature>& feature, const std::filesystem::path& output, std::string_view job);

}  // namespace featcache
