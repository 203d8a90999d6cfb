// Tables of edges that can be read in two ways, where the user has not chosen the columns. Each of these stops the
// import, and names the flag for either reading.
#pragma once

#include <array>

#include "formats/text/text_table.h"

namespace featcache {

inline constexpr const char* kTwoTypesCure = "for two types of node, give --edges-of SOURCE:RELATION:DESTINATION=FILE";

/// The columns of the heads, the relations and the tails, if the first row has usual names for them.
std::optional<std::array<size_t, 3>> named_triple_columns(const TextTable& table);

/// Throws if the second column looks like the relations of a knowledge graph.
void refuse_triples(const TextTable& table);
/// Throws if the names of the ends' columns are those of the ids of two different things, such as userId and movieId.
void refuse_two_kinds(const TextTable& table, std::array<size_t, 2> ends);
[[noreturn]] void reject_two_kinds(const TextTable& table, std::array<size_t, 2> ends);

}  // namespace featcache
