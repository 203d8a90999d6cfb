// Which columns of a table are the labels, and which the features, where the user has not said.
#pragma once

#include "dataset/import/node_table.h"

namespace featcache {

/// `taken` are the columns that other inputs have chosen in the same file.
NodeTable choose_labels(Workspace& work, const Input& input, std::vector<size_t> taken, bool beside_features);
NodeTable choose_features(Workspace& work, const Input& input, std::vector<size_t> taken, bool beside_labels);

}  // namespace featcache
