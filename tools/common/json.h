#pragma once

#include <fmt/core.h>

#include <nlohmann/json.hpp>

namespace featcache::tools {

using Json = nlohmann::ordered_json;

/// Bytes that are not UTF-8, as a path may have, become U+FFFD.
inline void print_json(const Json& json) {
  fmt::print("{}\n", json.dump(2, ' ', false, Json::error_handler_t::replace));
}

}  // namespace featcache::tools
