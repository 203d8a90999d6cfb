// The small JSON files that say what a folder holds.
#pragma once

#include <filesystem>
#include <functional>
#include <nlohmann/json.hpp>

#include "io/file.h"

namespace featcache {

using Json = nlohmann::json;

/// Gives `use` the file's contents. Bad JSON, and a ValueError from `use`, become an IoError that calls it damaged.
void read_json_file(const File& file, const std::function<void(const Json&)>& use);

/// Throws an IoError unless the file's "version" is `readable`.
void require_version(const Json& json, int64_t readable, const std::filesystem::path& path);

/// Throws a ValueError unless the entry is a whole number that is not negative.
int64_t count_in(const Json& json, const char* key);

}  // namespace featcache
