#include "dataset/import/typed/attribute.h"

#include "dataset/import/node_values.h"
#include "dataset/import/typed/schema.h"

namespace featcache {
namespace {

/// For features that are all columns of their file. A model that is given its labels or its splits learns from those.
void refuse_leaks(const Source& features, const TypeOptions& given) {
  const auto is_same_file = [&](const Source& other) {
    std::error_code ignored;
    return other && !other.elements && std::filesystem::equivalent(features.path, other.path, ignored);
  };
  std::vector<const Source*> others{&given.labels, &given.times};
  for (const auto& [role, split] : given.splits) others.push_back(&split);
  for (const Source* other : others) {
    if (other->is_own_columns() ? std::ranges::any_of(given.tables, is_same_file) : is_same_file(*other))
      fail<ValueError>("{} gives labels, times or a split too; choose the features as FILE:COLUMNS",
                       features.path.string());
  }
}

}  // namespace

ImportOptions shared_options(const ImportOptions& whole) {
  ImportOptions own;
  own.from = whole.from;
  own.one_based = whole.one_based;
  own.id_column = whole.id_column;
  own.in_node_order = whole.in_node_order;
  own.decimal_comma = whole.decimal_comma;
  own.text_labels = whole.text_labels;
  own.copy_features = whole.copy_features;
  own.time_format = whole.time_format;
  own.ticks_per_second = whole.ticks_per_second;
  own.memory_bytes = whole.memory_bytes;
  own.progress = whole.progress;
  return own;
}

std::deque<Attribute> Attribute::open_all(const Owner& owner) {
  const TypeOptions& given = owner.given;
  std::deque<Attribute> all;
  for (const auto& [name, features] : given.features) all.emplace_back(owner, Kind::kFeature, name, features.first);
  if (given.times.is_given()) all.emplace_back(owner, Kind::kTimes, "times", given.times);
  if (given.labels.is_given() || given.write_labels) all.emplace_back(owner, Kind::kLabels, "labels", given.labels);
  for (const auto& [role, source] : given.splits) {
    if (source.is_given()) all.emplace_back(owner, Kind::kSplit, role, source);
  }
  return all;
}

Attribute::Attribute(const Owner& owner, Kind kind, std::string name, const Source& source)
    : owner_(owner),
      kind_(kind),
      name_(std::move(name)),
      options_(shared_options(owner.whole.options)),
      work_(options_, owner.whole, type_name(owner.given.type) + '.' + name_) {
  options_.relabel = owner.items.have_names();
  if (owner.given.is_of_edges() || source.is_own_columns()) options_.id_column = "none";
  if (source.is_own_columns()) columns_ = own_columns(source);
  Published published{.flat_labels = !options_.from.empty()};
  switch (kind) {
    case Kind::kTimes: open_times(source); return;
    case Kind::kFeature: open_feature(source, published); break;
    case Kind::kLabels:
      options_.labels = source;
      published.write_labels = owner.given.write_labels;
      if (columns_.empty()) break;
      published.write_labels = [this](Workspace& work, Nodes& items) {
        write_label_table(work, columns_, items, work.writer.add_file("labels"));
      };
      break;
    case Kind::kSplit:
      if (columns_.size() > 1)
        fail<ValueError>("{} has several tables, so its {} split needs a file of its own", type_name(owner.given.type),
                         name_);
      options_.split_choice = owner.whole.options.split_choice;
      Source& split = options_.splits[name_] = columns_.empty() ? source : owner.given.tables[0];
      split.key = source.key;
  }
  import_.emplace(work_, std::move(published), owner.items);
}

std::vector<NodeTable> Attribute::own_columns(const Source& source) const {
  std::vector<NodeTable> columns;
  for (size_t at = 0; at < owner_.tables.size(); ++at) {
    const TextTable* table = owner_.tables[at].table();
    if (table == nullptr || table->is_matrix_market())
      fail<ValueError>("{} has no columns such as {:?}; give a file for the {}", owner_.tables[at].name(), source.key,
                       name_);
    if (table->layout().width > 0) columns.push_back({*table, std::nullopt, table->columns_of(source.key)});
  }
  if (columns.empty())
    fail<ValueError>("{} has no table to take the columns {:?} from; give FILE:COLUMNS", type_name(owner_.given.type),
                     source.key);
  return columns;
}

void Attribute::open_times(const Source& source) {
  if (!source) return;
  const Input& input = times_.emplace(work_.open(source, "times"));
  if (const TextTable* table = input.table()) {
    NodeTable& own = columns_.emplace_back(NodeTable{*table, find_id_column(work_, *table, input.chosen, true)});
    own.columns = input.chosen.empty() ? own.other_columns() : input.chosen;
  }
  if (!columns_.empty() && columns_[0].id_column) return;
  owner_.items.note_input_by_position(input.name());
  if (!owner_.items.have_known_order()) {
    fail<ValueError>("{} has no column of ids, so its rows cannot be matched to named nodes; give --nodes-of",
                     input.name());
  }
  if (const StoredArray* array = input.array(); array == nullptr || !array->shape().empty())
    owner_.items.fix(array != nullptr ? array->shape()[0] : columns_[0].count_rows(work_), input.name());
}

void Attribute::open_feature(const Source& source, Published& published) {
  const ImportOptions& whole = owner_.whole.options;
  if (source && source.key.empty()) refuse_leaks(source, owner_.given);
  options_.features = source;
  options_.more_features = owner_.given.features.at(name_).more;
  if (is_main_feature(name_)) {
    options_.dtype = whole.dtype;
    options_.quantize = whole.quantize;
  }
  if (whole.more_features.is_raw() && source && !starts_as_npy(File::open(source.path))) {
    options_.more_features.dtype = whole.more_features.dtype;
    options_.more_features.row_shape = whole.more_features.row_shape;
    options_.more_features.offset = whole.more_features.offset;
  }
  if (columns_.empty()) return;
  published.write_features = [this](Workspace& work, Nodes& items) {
    write_attribute_columns(work, columns_, items, work.writer.add_file("features"));
  };
}

void Attribute::require_sure_count(const LargestNode& largest) const {
  if (import_) import_->require_sure_count(largest);
}

void Attribute::meet_labelled_nodes(LargestNode& largest, int64_t& mentions) {
  if (import_) import_->meet_labelled_nodes(largest, mentions);
}

void Attribute::write_own_times() {
  const StoredArray* array = times_ ? times_->array() : nullptr;
  time_kind_ = array != nullptr ? write_times(work_, *array, owner_.items) : write_times(work_, columns_, owner_.items);
}

void Attribute::write() {
  const bool is_feature = kind_ == Kind::kFeature;
  const std::string label = type_name(owner_.given.type) + (is_feature ? '.' + name_ : "");
  Manifest part = work_.writer.write_part(label, [&] { import_ ? import_->write() : write_own_times(); });
  if (const std::optional<TableLocation> location = part.features_in(""); is_feature && location) {
    owner_.written.features[name_] = *location;
  } else {
    owner_.written.files.merge(part.files);
  }
}

}  // namespace featcache
