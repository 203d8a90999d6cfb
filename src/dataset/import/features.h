// From the import's input for the features to the dataset's own.
#pragma once

#include "dataset/import/node_table.h"
#include "dataset/import/published.h"

namespace featcache {

/// As `Workspace::open`. It also takes what only a table of features can be: several files, a tensor, raw rows or
/// quantised ones.
Input open_feature_input(Workspace& work);

/// Refers to the input where it lies, or copies, converts or quantises it, as the options say. `table` is set if the
/// input is text. Without an input they are random, the published dataset's, or none.
void write_features(Workspace& work, const std::optional<Input>& input, const std::optional<NodeTable>& table,
                    const Published& published, Nodes& nodes);

}  // namespace featcache
