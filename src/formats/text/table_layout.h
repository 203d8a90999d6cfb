// Works out from a table's first lines how it is written.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/text/records.h"

namespace featcache {

struct TableHints {
  /// Whether it has a header, if that is known. Without one it has no title either.
  std::optional<bool> header = std::nullopt;
  /// Nodes go by names, so a column with some numbers may have words too.
  bool names = false;
  bool decimal_comma = false;
  /// Its rows are edges, and not nodes.
  bool edges = false;
  std::optional<char> separator = std::nullopt;
  /// So many lines come before the table, whatever they hold.
  int64_t skipped_lines = 0;
  /// The text stands for a file that has rows but no lines, below a header of one line. Columns that share a name
  /// there are the parts of a list.
  bool is_converted = false;
};

struct TableLayout {
  char separator = kNoSeparator;
  char decimal_mark = '.';
  /// Without trailing columns that are empty throughout.
  size_t width = 0;
  /// Where the rows begin, after any title and header.
  size_t data_offset = 0;
  int64_t data_line = 1;
  /// The rows above the data that name its columns, the nearest first.
  std::vector<std::vector<std::string>> headers = {};
  /// The first line that was passed over as a title or a header, or 0.
  int64_t first_skipped_line = 0;
  /// That line has counts, and is the only one.
  bool has_count_line = false;
  /// The first row was taken as data, but nothing shows that it is no header.
  bool header_unsure = false;
  /// Of the rows that were seen: the first column has whole numbers; different ones, and more than two; or words.
  bool starts_with_integers = false;
  bool starts_with_ids = false;
  bool starts_with_words = false;
  /// All cells have whole numbers; or 0 or 1.
  bool has_only_integers = false;
  bool has_only_flags = false;
  /// There are three columns. The second has words that are not in the others, and the third has some of the first's.
  bool has_relation_between = false;
};

/// `head` is whole lines.
TableLayout find_layout(std::string_view head, const TableHints& hints);

/// What columns are often called, as `folded` gives it.
inline constexpr std::string_view kSourceWords[] = {"source", "src",        "from",    "sourceid", "srcid",
                                                    "fromid", "fromnodeid", "startid", "node1",    "id1",
                                                    "head",   "row",        "u"};
inline constexpr std::string_view kDestinationWords[] = {"target", "dst",      "to",          "targetid", "dstid",
                                                         "toid",   "tonodeid", "endid",       "node2",    "id2",
                                                         "tail",   "col",      "destination", "dest",     "v"};
inline constexpr std::string_view kIdWords[] = {"nodeid", "id", "nid", "node", "vertex", "index", "idx"};
inline constexpr std::string_view kLabelWords[] = {"label", "labels", "class", "target", "category"};

}  // namespace featcache
