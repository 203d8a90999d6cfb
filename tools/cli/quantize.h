#pragma once

#include "common/command_line.h"

namespace featcache::tools {

/// `featcache quantize`.
void describe_quantize(Command command);

}  // namespace featcache::tools
