#pragma once

#include "dataset/import/import.h"

namespace featcache {

/// The options' types, complete and in the order of a manifest: those of nodes, which include the ones that only edges
/// name; those of edges; and a relation for each foreign key, which has no tables. Folders are replaced by their files.
/// Throws if any type is unknown, or the options contradict each other.
std::vector<TypeOptions> checked_schema(const ImportOptions& options);

/// --dtype and --quantize change only these. Other features are years, counts and the like, which fewer bits would
/// spoil.
inline bool is_main_feature(std::string_view name) { return name == "x" || name == "feat"; }

/// The relation from the rows of a type to what one of their foreign keys names.
std::vector<std::string> relation_of(const TypeOptions& type, const TypeOptions::ForeignKey& key);
/// As PyG's ToUndirected calls it.
std::vector<std::string> reverse_of(const std::vector<std::string>& relation);

}  // namespace featcache
