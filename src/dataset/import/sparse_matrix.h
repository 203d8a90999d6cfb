// SciPy's sparse matrices in a .npz file: as `save_npz` writes one, or several under prefixes such as "adj_".
#pragma once

#include "dataset/import/workspace.h"

namespace featcache {

/// Nothing if the source is some other array. As "edges", entry (i, j) goes from i to j, whatever its value. In any
/// other role the matrix becomes dense. The source's key is the prefix, which is "adj" or "attr" by default.
std::optional<Input> open_sparse_matrix(const Workspace& work, const Source& source, std::string_view role);

}  // namespace featcache
