#pragma once

#include <yaml-cpp/yaml.h>

#include <string>

namespace featcache {

/// As YAML::Load, but it throws a YAML::Exception for a document that would take more than a few megabytes. Each alias
/// counts as a copy of what it names, which is what reading it makes.
YAML::Node load_small_yaml(const std::string& text);

}  // namespace featcache
