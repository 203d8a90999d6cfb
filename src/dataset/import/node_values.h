// Writing a dataset's features and labels.
#pragma once

#include "dataset/import/node_table.h"

namespace featcache {

/// As `dtype`, which is a float type, or as it is. With `flat`, a single column becomes one dimension.
void copy_stored_array(const Workspace& work, const StoredArray& array, const std::filesystem::path& path,
                       std::optional<DType> dtype = {}, bool flat = false);
/// The rows of the array become these floats. `first` is that of the piece, for messages.
Array as_floats(const Array& piece, DType dtype, const std::string& name, int64_t first);

void write_feature_table(Workspace& work, NodeTables inputs, Nodes& nodes, const std::filesystem::path& path);
/// The same for columns of a type's own tables. Their missing values become NaN, as most such tables have some.
void write_attribute_columns(Workspace& work, NodeTables inputs, Nodes& nodes, const std::filesystem::path& path);
/// Whole numbers become int64, other numbers float32, and text the numbers of its classes in sorted order.
void write_label_table(Workspace& work, NodeTables inputs, Nodes& nodes, const std::filesystem::path& path);

/// What stands for no label: -1 or NaN. The type must have one of those.
std::vector<std::byte> no_label(DType dtype);

}  // namespace featcache
