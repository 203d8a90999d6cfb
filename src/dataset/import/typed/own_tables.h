// The tables that list a type's nodes or edges, and their columns.
#pragma once

#include "dataset/import/edge_reader.h"

namespace featcache {

/// Whether a list of columns has any name, and not only numbers.
bool has_column_name(std::string_view list);
/// Each list of columns that an attribute or a foreign key takes from the type's own tables.
std::vector<std::string> own_column_lists(const TypeOptions& given);
/// Exports often leave out the empty cells at the end of a row. That is harmless where none of those is used.
void allow_unused_columns_to_lack(Input& input, const TypeOptions& given, size_t last_id_column);

/// Throws if the table's own header speaks against reading its edges as the options say. `first` is the relation's
/// first table.
void refuse_doubtful_ends(const Input& input, const Input& first, const TypeOptions& given, const ImportOptions& whole,
                          bool have_names);

/// Adds an edge from each row to the node in its column. `node` is that of the table's first row, and is left at the
/// one after its last.
void read_foreign_key(const Workspace& work, const TextTable& table, size_t column, bool gives_times, EdgeEnd& target,
                      EdgeSpool& spool, int64_t& node);

}  // namespace featcache
