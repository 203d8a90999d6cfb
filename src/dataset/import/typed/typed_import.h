#pragma once

#include "dataset/import/workspace.h"

namespace featcache {

/// Writes the typed dataset that the options' `types` describe.
void import_typed(Workspace& work);

}  // namespace featcache
