// The flags of `featcache import` for a graph with types or times.
#pragma once

#include "common/command_line.h"
#include "dataset/import/import.h"

namespace featcache::tools {

void describe_types(Command& command, ImportOptions& options);

/// The inputs that flags such as --header mean by "TYPE", which is its tables, or by "TYPE.NAME". Perhaps none.
std::vector<Source*> typed_sources_named(ImportOptions& options, std::string_view name);

}  // namespace featcache::tools
