#pragma once

#include "common/command_line.h"

namespace featcache::tools {

/// `featcache shard`.
void describe_shard(Command command);

}  // namespace featcache::tools
