#include "dataset/import/node_import.h"

#include "dataset/import/features.h"
#include "dataset/import/node_columns.h"
#include "dataset/import/node_values.h"
#include "dataset/import/splits.h"
#include "formats/text/cells.h"

namespace featcache {
namespace {

bool share_a_file(const Source& a, const Source& b) {
  std::error_code ignored;
  return a && b && std::filesystem::equivalent(a.path, b.path, ignored);
}

}  // namespace

NodeImport::NodeImport(Workspace& work, Published published, Nodes& nodes)
    : work_(work), options_(work.options), published_(std::move(published)), nodes_(nodes) {
  for (const auto& [role, source] : options_.splits) {
    if (source) splits_.emplace(role, work_.open(source, role));
  }
  open_labels();
  open_features();
  count_nodes();
}

void NodeImport::require_sure_count(const LargestNode& largest) const {
  if (counted_unsurely_.empty() || largest.node + 2 != nodes_.count()) return;
  fail<ValueError>(
      "{} has one row more than the edges have nodes; say whether its first is a header, with --header or --no-header",
      counted_unsurely_);
}

void NodeImport::write() {
  write_splits();
  write_labels();
  write_features(work_, features_.input, features_.table, published_, nodes_);
  if (published_.write_rest) published_.write_rest(work_, nodes_);
}

std::vector<size_t> NodeImport::split_columns_in(const Source& source) const {
  std::vector<size_t> columns;
  for (const auto& [role, split] : splits_) {
    if (share_a_file(options_.splits.at(role), source))
      columns.insert(columns.end(), split.chosen.begin(), split.chosen.end());
  }
  return columns;
}

void NodeImport::open_labels() {
  if (!options_.labels) return;
  const Input* input = &labels_.input.emplace(work_.open(options_.labels, "labels"));
  if (const StoredArray* array = input->array(); array != nullptr && array->header().character_bytes > 0)
    input = &labels_.input.emplace(work_.as_table(*array));
  if (input->table() != nullptr) {
    labels_.table.emplace(choose_labels(work_, *input, split_columns_in(options_.labels),
                                        share_a_file(options_.labels, options_.features)));
  }
  if (!labels_.table || !labels_.table->id_column) nodes_.note_input_by_position(input->name());
}

void NodeImport::open_features() {
  if (!options_.features) return;
  const Input& input = features_.input.emplace(open_feature_input(work_));
  if (const StoredArray* array = input.array()) {
    if (array->header().character_bytes > 0)
      fail<ValueError>("{} has strings, but features are numbers", array->name());
    return;
  }
  std::vector<size_t> taken = split_columns_in(options_.features);
  const bool beside_labels = labels_.table && share_a_file(options_.labels, options_.features);
  if (beside_labels) taken.insert(taken.end(), labels_.table->columns.begin(), labels_.table->columns.end());
  features_.table.emplace(choose_features(work_, input, std::move(taken), beside_labels));
}

void NodeImport::declare_names(const TextTable& table, size_t column) {
  table.for_each_row([&](const TextTable::Rows& row) { nodes_.declare(row, column); }, work_.step("reading names"));
  nodes_.fix_names(table.name());
  if (nodes_.count() == 0) fail<ValueError>("{} has no rows", table.name());
  if (const std::string last = nodes_.text_of(nodes_.count() - 1);
      folded(last).ends_with("total") || folded(last) == "sum")
    work_.note("{}: its last row, {}, was taken as a node; if it is a sum, delete it.", table.name(), last);
}

void NodeImport::count_nodes() {
  if (options_.num_nodes) nodes_.fix(*options_.num_nodes, published_.count_origin);
  if (options_.node_names) {
    const Input list = work_.open(options_.node_names, "nodes");
    const std::optional<Input> converted =
        list.array() != nullptr ? std::optional(work_.as_table(*list.array())) : std::nullopt;
    const TextTable& table = *(converted ? *converted : list).table();
    declare_names(table, !list.chosen.empty() ? list.chosen[0] : find_id_column(work_, table, {}, true).value_or(0));
  } else if (const std::optional<NodeTable>& features = features_.table;
             options_.relabel && !nodes_.is_fixed() && features && features->id_column) {
    declare_names(features->table, *features->id_column);
  }
  count_rows(features_, /*has_every_node=*/true);
  count_rows(labels_, /*has_every_node=*/false);
}

void NodeImport::count_rows(const NodeInput& part, bool has_every_node) {
  const bool has_ids = part.table && part.table->id_column;
  if (!part.input || (has_ids && !has_every_node) || (part.table && nodes_.is_fixed())) return;
  const std::string name = part.input->name();
  if (options_.relabel && !nodes_.is_fixed())
    fail<ValueError>(
        "{} has no column of ids, so its rows cannot be matched to named nodes; list their names in order, in "
        "--nodes FILE",
        name);
  int64_t rows = 0;
  if (part.table) {
    rows = part.table->count_rows(work_);
    if (!nodes_.is_fixed() && part.table->table.layout().header_unsure) counted_unsurely_ = name;
    if (rows == 0) fail<ValueError>("{} has no rows", name);
  } else if (part.array()->shape().empty()) {
    fail<ValueError>("{} is a single value, but needs a row per node", name);
  }
  if (part.array() != nullptr) counted_unsurely_.clear();
  nodes_.fix(part.table ? rows : part.array()->shape()[0], name);
}

void NodeImport::meet_labelled_nodes(LargestNode& largest, int64_t& mentions) {
  if (const std::optional<NodeTable>& labels = labels_.table; labels && labels->id_column) {
    const size_t column = *labels->id_column;
    const auto meet = [&](const TextTable::Rows& row) {
      if (const int64_t node = nodes_.of_cell(row, column); node > largest.node) largest = {node, row.place(column)};
      ++mentions;
    };
    labels->table.for_each_row(meet, work_.step("counting nodes"));
  }
}

void NodeImport::write_splits() {
  bool chose = !options_.from.empty();
  for (const auto& [role, input] : splits_) chose |= write_split(work_, input, role, nodes_);
  if (!chose && !options_.split_choice.empty()) work_.note("--split had no effect, as no input has several masks.");
}

void NodeImport::write_labels() {
  if (labels_.table) {
    write_label_table(work_, {&*labels_.table, 1}, nodes_, work_.writer.add_file("labels"));
  } else if (const StoredArray* array = labels_.array()) {
    copy_stored_array(work_, *array, work_.writer.add_file("labels"), {}, published_.flat_labels);
  } else if (published_.write_labels) {
    published_.write_labels(work_, nodes_);
  }
}

}  // namespace featcache
