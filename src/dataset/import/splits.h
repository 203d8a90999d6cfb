#pragma once

#include "dataset/import/nodes.h"

namespace featcache {

/// Writes the nodes of the split called `role`, from their ids, from a mask, or from a column of the splits' names.
/// Returns whether it chose among several masks.
bool write_split(Workspace& work, const Input& input, const std::string& role, Nodes& nodes);

}  // namespace featcache
