#pragma once

#include "pack/hot_rows.h"
#include "pack/pack_file.h"

namespace featcache {

/// Packs the lists in place of whatever has that name, and returns the hot rows that the pack relies on. The table must
/// lie in a file. It says on standard error what it is about to write, followed by `remark`.
std::shared_ptr<const HotRows> write_pack(Tier& top, const PackName& name, const IdLists& lists, PackOrigin origin,
                                          std::string_view remark);

}  // namespace featcache
