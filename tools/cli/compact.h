#pragma once

#include "common/command_line.h"

namespace featcache::tools {

/// `featcache compact`: shows its progress, then says what it wrote.
void describe_compact(Command command);

}  // namespace featcache::tools
