#pragma once

#include "common/command_line.h"

namespace featcache::tools {

inline constexpr const char* kForceHelp = "Replace OUT if it is a dataset already";

void describe_import(Command command);

}  // namespace featcache::tools
