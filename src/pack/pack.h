// Packed epochs: the rows of batches that are known beforehand, kept on the disk in the order in which they are read.
//
// A pack stores no samples. A loader draws them again, and a list finds its part by the hash of its ids. So whatever
// has changed since packing, a list gets either its own rows or none.
#pragma once

#include <memory>

#include "pack/pack_file.h"
#include "table/prefetch.h"
#include "table/tier.h"

namespace featcache {

/// Opens the pack of that name if it matches the table, the caches and the lists, and otherwise writes it. The table
/// must lie in a file. The lists are used only during the call.
std::shared_ptr<PackedBatches> open_pack(const std::shared_ptr<Tier>& top, const PackName& name, const IdLists& lists);

}  // namespace featcache
