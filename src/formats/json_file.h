// The small JSON files that say what a folder holds.
#pragma once

#include <filesystem>
#include <functional>
#include <nlohmann/json.hpp>
#include <vector>

#include "io/file.h"

namespace featcache {

using Json = nlohmann::json;

/// Gives `use` the file's contents. Bad JSON, and a ValueError from `use`, become an IoError that calls it damaged.
void read_json_file(const File& file, const std::function<void(const Json&)>& use);

/// The same for a text from that file.
void read_json(std::string_view text, const std::filesystem::path& path, const std::function<void(const Json&)>& use);

/// Throws an IoError unless the file's "version" is from 1 to `newest`.
void require_version(const Json& json, int64_t newest, const std::filesystem::path& path);

/// Throws a ValueError unless the entry is a whole number that is not negative.
int64_t count_in(const Json& json, const char* key);
/// The same for a list of those.
std::vector<int64_t> counts_in(const Json& json, const char* key);
/// Throws a ValueError unless the value is a text that can be a path. `what` names it in the message.
std::filesystem::path path_in(const Json& value, std::string_view what);

}  // namespace featcache
