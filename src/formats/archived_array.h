#pragma once

#include "formats/stored_array.h"
#include "formats/zip_archive.h"

namespace featcache {

/// The names of the arrays in a .npz, or in a dict that torch.save wrote.
std::vector<std::string> archived_names(const std::filesystem::path& path);

/// The array of that name, or without a name the only one. It is unpacked to a scratch file in `folder`.
StoredArray open_archived_array(const std::filesystem::path& path, const std::string& key,
                                const std::filesystem::path& folder, const ByteProgress& progress);

}  // namespace featcache
