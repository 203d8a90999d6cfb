#include "dataset/import/edge_reader.h"

#include <array>

#include "dataset/import/edge_doubts.h"
#include "dataset/import/elements.h"
#include "dataset/import/node_table.h"
#include "formats/text/cells.h"
#include "runtime/arrays.h"

namespace featcache {
namespace {

enum class Mirror { kNone, kAll, kOffDiagonal };

std::string konect_kind_of(const TextTable& table) {
  constexpr std::string_view kWeights[] = {"unweighted", "positive",      "posweighted",      "signed", "multisigned",
                                           "weighted",   "multiweighted", "multiposweighted", "dynamic"};
  Record words;
  if (!table.first_line().starts_with('%')) return "";
  RecordReader(std::string_view(table.first_line()).substr(1), kWhiteSpace).next(words);
  if (words.filled == 0 || words.filled > 2 || (words.filled == 2 && std::ranges::count(kWeights, words.cells[1]) == 0))
    return "";
  const std::string kind(words.cells[0]);
  return kind == "sym" || kind == "asym" || kind == "bip" ? kind : "";
}

class EdgeReader {
 public:
  EdgeReader(Workspace& work, const EdgeTarget& target)
      : work_(work),
        target_(target),
        sources_(target.sources.nodes),
        destinations_(target.destinations.nodes),
        mirror_(target.both_ways ? Mirror::kAll : Mirror::kNone) {}

  void read(Input& input) {
    if (const StoredArray* array = input.array()) {
      if (input.matrix_shape) return read_sparse_matrix(*array, *input.matrix_shape);
      const size_t axis = edge_axis(*array);
      if (!have_names()) return read_array(*array, axis);
      return read_table(*work_.as_table(*array, axis).table(), {0, 1});
    }
    auto& table = std::get<TextTable>(input.contents);
    if (table.is_matrix_market()) return read_matrix_market(table);
    if (target_.is_typed && table.layout().width == 0) return;
    const std::array<size_t, 2> columns = edge_columns(table, input.chosen);
    follow_konect_header(table, input.chosen);
    read_table(table, columns);
    if (rows_ == 0 && !target_.is_typed) fail<ValueError>("{} has no edges", table.name());
    const TableLayout& layout = table.layout();
    if (layout.width > 2 && layout.headers.empty() && !layout.has_count_line && input.chosen.empty() &&
        ((rows_ == 2 && layout.has_only_integers) ||
         (rows_ == static_cast<int64_t>(layout.width) && layout.has_only_flags))) {
      fail<ValueError>(
          "{} has {} rows of {} columns, like a matrix, but needs a row for each edge; {}, or if it has, give FILE:1,2",
          table.name(), rows_, layout.width, rows_ == 2 ? "transpose it" : "save its nonzero places");
    }
  }

 private:
  struct Largest {
    int64_t node = -1;
    int64_t line = 0;
  };
  struct Part {
    std::vector<int64_t> ends;
    int64_t rows = 0;
    Largest source;
    Largest destination;
  };

  [[nodiscard]] bool have_names() const { return sources_.have_names() || destinations_.have_names(); }
  [[nodiscard]] bool is_within_one_type() const { return &sources_ == &destinations_; }

  [[gnu::always_inline]] void add(Part& part, int64_t source, int64_t destination, int64_t line) const {
    part.ends.push_back(source);
    part.ends.push_back(destination);
    if (mirror_ == Mirror::kAll || (mirror_ == Mirror::kOffDiagonal && source != destination))
      part.ends.insert(part.ends.end(), {destination, source});
    ++part.rows;
    if (source > part.source.node) part.source = {source, line};
    if (destination > part.destination.node) part.destination = {destination, line};
  }

  void take(Part& part, const std::string& name, const char* unit) {
    target_.spool.add(part.ends);
    part.ends.clear();
    rows_ += std::exchange(part.rows, 0);
    for (const auto& [own, end] :
         {std::pair{part.source, &target_.sources}, {part.destination, &target_.destinations}}) {
      if (own.node > end->largest.node) end->largest = {own.node, fmt::format("{}, {} {}", name, unit, own.line)};
    }
  }

  /// A matrix has a row for each source, and a column for each destination.
  void take_matrix_size(int64_t rows, int64_t columns, const std::string& name, const std::string& place) const {
    for (const auto& [count, end] : {std::pair{rows, &target_.sources}, {columns, &target_.destinations}}) {
      if (end->nodes.is_fixed()) end->nodes.fix(count, name);
      if (count - 1 > end->largest.node) end->largest = {count - 1, place, true};
    }
  }

  void refuse_names_for_matrix(const std::string& name) const {
    if (have_names()) {
      fail<ValueError>("{} is a matrix, whose nodes have numbers; leave out --relabel{}", name,
                       target_.is_typed ? ", and the tables of those nodes" : "");
    }
  }

  void read_sparse_matrix(const StoredArray& entries, const Shape& shape) {
    refuse_names_for_matrix(entries.name());
    if (is_within_one_type() && shape[0] != shape[1])
      fail<ValueError>("{} is {} x {}, but a graph's matrix is square; {}", entries.name(), shape[0], shape[1],
                       kTwoTypesCure);
    take_matrix_size(shape[0], shape[1], entries.name(), entries.name());
    Part part;
    const auto read_piece = [&](const Array& piece, int64_t first) {
      const std::span<const int64_t> ids = piece.values<int64_t>();
      for (int64_t i = 0, count = piece.shape()[1]; i < count; ++i) add(part, ids[i], ids[count + i], first + i);
      take(part, entries.name(), "entry");
    };
    work_.for_each_piece(entries, "reading edges", read_piece, 1);
  }

  void follow_konect_header(const TextTable& table, const std::vector<size_t>& chosen) {
    const std::string kind = target_.is_typed ? "" : konect_kind_of(table);
    if (kind == "bip" && chosen.empty()) reject_two_kinds(table, {0, 1});
    if (kind != "sym") return;
    mirror_ = Mirror::kOffDiagonal;
    work_.note("{} is symmetric, by its header: each row gives both directions.", table.name());
  }

  size_t edge_axis(const StoredArray& array) {
    const Shape& shape = array.shape();
    if (shape.size() != 2 || (shape[0] != 2 && shape[1] != 2))
      fail<ValueError>("{} has the shape {}, but edges must have (2, E) or (E, 2)", array.name(), shape_text(shape));
    if (shape == Shape{2, 2}) work_.note("The edges are 2 x 2: the first row was taken as the sources.");
    return shape[0] == 2 ? 1 : 0;
  }

  void read_array(const StoredArray& array, size_t axis) {
    Part part;
    const auto read_piece = [&](const Array& piece, int64_t first) {
      const std::vector<int64_t> ids = ids_in(piece, array.name(), first);
      for (int64_t i = 0, count = piece.shape()[axis]; i < count; ++i) {
        const auto place = [&] { return fmt::format("{}, edge {}", array.name(), first + i); };
        const int64_t source = sources_.of_id(ids[axis == 1 ? i : 2 * i], place);
        add(part, source, destinations_.of_id(ids[axis == 1 ? count + i : 2 * i + 1], place), first + i);
      }
      take(part, array.name(), "edge");
    };
    work_.for_each_piece(array, "reading edges", read_piece, axis);
  }

  std::array<size_t, 2> edge_columns(TextTable& table, const std::vector<size_t>& chosen) {
    const size_t width = table.layout().width;
    if (!chosen.empty()) {
      if (chosen.size() != 2)
        fail<ValueError>("edges need two columns of {}, but {} were chosen", table.name(), chosen.size());
      if (!target_.is_typed) table.allow_ragged_rows(std::max(chosen[0], chosen[1]) + 1);
      return {chosen[0], chosen[1]};
    }
    if (width == 0) fail<ValueError>("{} has no edges", table.name());
    if (width == 1) {
      fail<ValueError>("{} has one column, but edges need two, with spaces, tabs, commas or semicolons between them",
                       table.name());
    }
    constexpr std::string_view kEdgeIdWords[] = {"id", "edgeid", "eid", "edge"};
    const std::optional<size_t> source = table.find_column(kSourceWords);
    const std::optional<size_t> destination = table.find_column(kDestinationWords);
    const size_t first = std::min(index_columns(table), width - 2);
    if (!(source && destination) && width > first + 2 && table.find_column(kEdgeIdWords) == first) {
      fail<ValueError>("{}: column {} may number the edges or be their sources; choose their ends as FILE:FROM,TO",
                       table.name(), table.column_text(first));
    }
    const std::array columns = source && destination ? std::array{*source, *destination} : std::array{first, first + 1};
    if (!(source && destination)) refuse_triples(table);
    if (!(source && destination) && !target_.is_typed) refuse_two_kinds(table, columns);
    if (width > 2 || columns[0] > 0) {
      work_.note("{}: edges go from column {} to column {}; choose others as FILE:FROM,TO.", table.name(),
                 table.column_text(columns[0]), table.column_text(columns[1]));
    }
    return columns;
  }

  /// With `plain_pairs`, rows that are just the two ids bypass `visit`.
  template <class Visit>
  void scan(const TextTable& table, bool in_parallel, bool plain_pairs, const Visit& visit) {
    std::array<Part, TextTable::kParts> parts;
    table.scan(
        [&](TextTable::Rows& rows, size_t number) {
          Part part = std::move(parts[number]);  // Neighbouring parts share a cache line.
          const auto take_pair = [&](int64_t first, int64_t second, int64_t line) {
            if (!sources_.has_id(first) || !destinations_.has_id(second)) return false;
            const auto nowhere = [] { return std::string(); };
            add(part, sources_.of_id(first, nowhere), destinations_.of_id(second, nowhere), line);
            return true;
          };
          for (;; visit(rows, part)) {
            if (plain_pairs) rows.take_number_pairs(take_pair);
            if (!rows.next()) break;
          }
          parts[number] = std::move(part);
        },
        [&](size_t number) { take(parts[number], table.name(), table.unit()); }, work_.step("reading edges"),
        in_parallel);
  }

  void read_table(const TextTable& table, std::array<size_t, 2> columns) {
    const bool plain_pairs = !have_names() && columns[0] == 0 && columns[1] == 1;
    scan(table, sources_.is_shareable() && destinations_.is_shareable(), plain_pairs,
         [&](const TextTable::Rows& row, Part& part) {
           const int64_t source = sources_.of_cell(row, columns[0]);
           add(part, source, destinations_.of_cell(row, columns[1]), row.line());
         });
  }

  /// Returns whether only one triangle is stored.
  bool read_banner(const TextTable& table) {
    std::string_view words = table.first_line();
    while (words.starts_with('%')) words.remove_prefix(1);
    Record banner;
    RecordReader(words, kWhiteSpace).next(banner);
    if (banner.cells.size() != 5 || folded(banner.cells[0]) != "matrixmarket" ||
        folded(banner.cells[2]) != "coordinate") {
      fail<ValueError>("{}, line 1: {} is not \"%%MatrixMarket matrix coordinate FIELD SYMMETRY\"", table.name(),
                       excerpt(table.first_line()));
    }
    const std::string symmetry = folded(banner.cells[4]);
    if (symmetry != "general" && symmetry != "symmetric" && symmetry != "skewsymmetric" && symmetry != "hermitian")
      fail<ValueError>("{}, line 1: {} is no symmetry of MatrixMarket's", table.name(), excerpt(banner.cells[4]));
    if (folded(banner.cells[3]) != "pattern")
      work_.note("{}: each entry is an edge; its value was left out.", table.name());
    return symmetry != "general";
  }

  void read_matrix_market(TextTable& table) {
    refuse_names_for_matrix(table.name());
    if (read_banner(table)) mirror_ = Mirror::kOffDiagonal;
    table.read_as_words();
    const auto number = [](const TextTable::Rows& row, size_t column, int64_t least, int64_t most) {
      const int64_t value = whole_number_in(row[column], '.').value_or(-1);
      if (value < least || value > most)
        row.reject(column, fmt::format("is not a whole number from {} to {}", least, most));
      return value;
    };
    int64_t rows = 0;
    int64_t columns = 0;
    std::string size_line;
    int64_t entries = -1;
    const int64_t earlier_edges = target_.spool.count();
    scan(table, false, false, [&](const TextTable::Rows& row, Part& part) {
      if (row.width() < (entries < 0 ? 3 : 2))
        row.reject(
            0, entries < 0 ? "does not start a size line: rows, columns and entries" : "has no column number after it");
      if (entries >= 0) {
        const int64_t source = number(row, 0, 1, rows) - 1;
        return add(part, source, number(row, 1, 1, columns) - 1, row.line());
      }
      rows = number(row, 0, 0, INT64_MAX);
      columns = number(row, 1, 0, INT64_MAX);
      size_line = fmt::format("{}, line {}", table.name(), row.line());
      if (columns != rows && (is_within_one_type() || mirror_ != Mirror::kNone))
        row.reject(1, fmt::format("is not the number of rows, but a graph's matrix is square; {}", kTwoTypesCure));
      entries = number(row, 2, 0, INT64_MAX);
      take_matrix_size(rows, columns, table.name(), size_line);
    });
    if (entries < 0) fail<ValueError>("{} has no size line", table.name());
    if (rows_ != entries)
      fail<ValueError>("{}: it says that there are {} entries, but there are {}", size_line, entries, rows_);
    if (mirror_ == Mirror::kOffDiagonal)
      work_.note("{} is symmetric: its {} entries give {} edges.", table.name(), rows_,
                 target_.spool.count() - earlier_edges);
  }

  Workspace& work_;
  const EdgeTarget& target_;
  Nodes& sources_;
  Nodes& destinations_;
  Mirror mirror_;
  int64_t rows_ = 0;
};

}  // namespace

void read_edges(Workspace& work, Input& input, const EdgeTarget& target) { EdgeReader(work, target).read(input); }

std::string konect_kind(const Input& input) { return input.table() != nullptr ? konect_kind_of(*input.table()) : ""; }

void require_plausible(const LargestNode& largest, int64_t edges, std::string_view flag) {
  // Then at least three quarters of the nodes would have no edge.
  if (largest.node < (int64_t{1} << 16) || largest.node / 8 < edges) return;
  fail<ValueError>("{}: that makes {} nodes, for only {} edges; {}if it is meant, give {}{}", largest.place,
                   largest.node + 1, edges, largest.is_stated ? "" : "if ids have gaps, give --relabel; ", flag,
                   largest.node + 1);
}

}  // namespace featcache
