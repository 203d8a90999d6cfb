// A text table with a row for each node, or for some.
#pragma once

#include "dataset/import/nodes.h"

namespace featcache {

/// How many leading columns are the row numbers that pandas or R add.
size_t index_columns(const TextTable& table);

/// Works out which column has the rows' node ids, if any has. `values` are those that are known to hold something else.
/// With `guess`, different whole numbers in the first column are enough.
std::optional<size_t> find_id_column(Workspace& work, const TextTable& table, std::span<const size_t> values,
                                     bool guess);

struct NodeTable {
  /// Writes a cell's element. Several threads call it.
  using Encode = std::function<void(const TextTable::Rows&, size_t column, std::byte* to)>;

  /// Those that are neither ids, nor row numbers, nor `taken`.
  [[nodiscard]] std::vector<size_t> other_columns(std::span<const size_t> taken = {}) const;
  /// Throws for an empty row among those that go by position, as leaving it out would shift the others.
  [[nodiscard]] int64_t count_rows(const Workspace& work) const;
  /// Puts each row in its node's place. Nodes without one get the element `filler`, or without that are an error.
  /// Returns their number. Without a column of ids the rows are appended.
  int64_t write(const Workspace& work, Nodes& nodes, const Encode& encode, GrowingNpy& out,
                std::span<const std::byte> filler, const std::string& step) const;

  const TextTable& table;
  std::optional<size_t> id_column;
  std::vector<size_t> columns = {};
};

/// The files of one input, in order. If there are several, none has a column of ids.
using NodeTables = std::span<const NodeTable>;

/// `NodeTable::write` for them all. It throws unless they have a row for each node.
int64_t write_tables(const Workspace& work, NodeTables inputs, Nodes& nodes, const NodeTable::Encode& encode,
                     GrowingNpy& out, std::span<const std::byte> filler, const std::string& step);

}  // namespace featcache
