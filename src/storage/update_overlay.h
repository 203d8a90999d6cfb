#pragma once

#include <memory>

#include "storage/database_source.h"
#include "storage/update_folder.h"

namespace featcache {

/// A source that writes updates to the folder, serves the rows that are there, and reads all others from `original`.
std::unique_ptr<DatabaseSource> overlay_updates(std::unique_ptr<HostSource> original,
                                                std::unique_ptr<UpdateFolder> folder, bool read_only);

}  // namespace featcache
