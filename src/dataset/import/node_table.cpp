#include "dataset/import/node_table.h"

#include <array>

#include "formats/text/cells.h"

namespace featcache {

size_t index_columns(const TextTable& table) {
  const TableLayout& layout = table.layout();
  size_t count = 0;
  for (; !layout.headers.empty() && count + 1 < layout.width; ++count) {
    const std::string word = folded(layout.headers[0][count]);
    if (!(word.empty() && count == 0) && !word.starts_with("unnamed") && word != "index" && word != "idx") break;
  }
  return count;
}

std::optional<size_t> find_id_column(Workspace& work, const TextTable& table, std::span<const size_t> values,
                                     bool guess) {
  const ImportOptions& options = work.options;
  const TableLayout& layout = table.layout();
  if (layout.width < 2 || options.id_column == "none") return std::nullopt;
  if (!options.id_column.empty()) return table.columns_of(options.id_column)[0];
  const auto is_free = [&](size_t column) { return std::ranges::count(values, column) == 0; };
  const auto found = [&](size_t column) {
    work.note("{}: rows go to the nodes in column {}; choose another, or none, with --id-column.", table.name(),
              table.column_text(column));
    return column;
  };
  if (const std::optional<size_t> named = table.find_column(kIdWords); named && is_free(*named)) return found(*named);
  const auto is_named_like_one = [&](size_t column) {
    return !layout.headers.empty() && folded(layout.headers[0][column]).ends_with("id");
  };
  // Row numbers are the ids only if no column of ids follows them.
  if (const size_t next = index_columns(table);
      next > 0 && layout.starts_with_integers && next + 1 < layout.width && is_free(next)) {
    if (is_named_like_one(next)) return found(next);
    if (guess && !values.empty()) {
      fail<ValueError>("{}: the nodes may be in column {} or in column {}; choose with --id-column", table.name(),
                       table.column_text(0), table.column_text(next));
    }
  }
  if (!is_free(0)) return std::nullopt;
  const bool is_pair = layout.width == 2 && layout.starts_with_integers && !layout.has_only_flags;
  if (options.relabel || index_columns(table) > 0 || (guess && is_pair) ||
      (layout.starts_with_ids && (guess || is_named_like_one(0))))
    return found(0);
  if (layout.starts_with_ids && values.empty())
    work.note("{}: column {} was taken as values; if it has node ids, give --id-column 1.", table.name(),
              table.column_text(0));
  return std::nullopt;
}

std::vector<size_t> NodeTable::other_columns(std::span<const size_t> taken) const {
  std::vector<bool> is_taken(table.layout().width);
  for (const size_t column : taken) is_taken[column] = true;
  std::vector<size_t> others;
  for (size_t column = index_columns(table); column < is_taken.size(); ++column) {
    if (column != id_column && !is_taken[column]) others.push_back(column);
  }
  return others;
}

int64_t NodeTable::count_rows(const Workspace& work) const {
  int64_t rows = 0;
  int64_t bare_line = 0;
  const auto count = [&](TextTable::Rows& row, size_t) {
    for (bool more = true; more; rows += more ? 1 : 0) {
      more = row.next();
      if (bare_line == 0) bare_line = row.first_bare_line();
      if (more && bare_line > 0 && !id_column)
        fail<ValueError>("{}, line {}: the row is empty, and may be a node's; fill it in, or delete it", table.name(),
                         bare_line);
    }
  };
  table.scan(count, [](size_t) {}, work.step("counting nodes"), false);
  return rows;
}

int64_t NodeTable::write(const Workspace& work, Nodes& nodes, const Encode& encode, GrowingNpy& out,
                         std::span<const std::byte> filler, const std::string& step) const {
  struct Placed {
    int64_t node;
    int64_t line;
  };
  struct Part {
    std::vector<std::byte> rows;
    std::vector<Placed> places;
  };
  std::array<Part, TextTable::kParts> parts;
  const int64_t row_bytes = out.row_bytes();
  const auto parse = [&](TextTable::Rows& row, size_t number) {
    Part part;
    while (row.next()) {
      if (id_column) part.places.push_back({nodes.of_cell(row, *id_column), row.line()});
      part.rows.resize(part.rows.size() + row_bytes);
      std::byte* to = part.rows.data() + part.rows.size() - row_bytes;
      for (const size_t column : columns) encode(row, column, std::exchange(to, to + out.dtype().bytes));
    }
    parts[number] = std::move(part);
  };
  std::vector<bool> has_row(id_column ? nodes.count() : 0);
  int64_t placed = 0;
  const auto take = [&](size_t number) {
    const auto [rows, places] = std::move(parts[number]);
    if (!id_column) return out.append(rows.data(), std::ssize(rows) / row_bytes);
    for (int64_t i = 0, first = 0; i < std::ssize(places); ++i) {
      const auto [node, line] = places[i];
      if (has_row[node])
        fail<ValueError>("{}, line {}: node {} has an earlier row too; if column {} has no ids, give --id-column",
                         table.name(), line, nodes.text_of(node), table.column_text(*id_column));
      has_row[node] = true;
      if (filler.empty() && node != placed++) nodes.allow_any_order(table.name());
      if (i + 1 < std::ssize(places) && places[i + 1].node == node + 1) continue;
      out.write(places[first].node, rows.data() + first * row_bytes, i + 1 - first);
      first = i + 1;
    }
  };
  table.scan(parse, take, work.step(step));

  constexpr int64_t kFillerBytes = int64_t{1} << 20;
  std::vector<std::byte> fillers(round_up(kFillerBytes, row_bytes));
  for (size_t at = 0; at < fillers.size() && !filler.empty(); ++at) fillers[at] = filler[at % filler.size()];
  int64_t missing = 0;
  for (int64_t node = 0, end = 0; node < std::ssize(has_row); node = std::max(end, node + 1)) {
    for (end = node; end < std::ssize(has_row) && !has_row[end] && (end - node) * row_bytes < std::ssize(fillers);)
      ++end;
    if (end == node) continue;
    if (filler.empty()) fail<ValueError>("{} has no row for node {}", table.name(), nodes.text_of(node));
    out.write(node, fillers.data(), end - node);
    missing += end - node;
  }
  return missing;
}

int64_t write_tables(const Workspace& work, NodeTables inputs, Nodes& nodes, const NodeTable::Encode& encode,
                     GrowingNpy& out, std::span<const std::byte> filler, const std::string& step) {
  int64_t missing = 0;
  for (const NodeTable& input : inputs) {
    if (input.columns.size() != inputs[0].columns.size()) {
      fail<ValueError>("{} gives {} columns, but {} gives {}", input.table.name(), input.columns.size(),
                       inputs[0].table.name(), inputs[0].columns.size());
    }
    missing += input.write(work, nodes, encode, out, filler, step);
  }
  if (!inputs[0].id_column) nodes.fix(out.rows(), inputs[0].table.name());
  return missing;
}

}  // namespace featcache
