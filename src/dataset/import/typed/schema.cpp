#include "dataset/import/typed/schema.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "dataset/manifest.h"

namespace featcache {
namespace {

namespace fs = std::filesystem;

void refuse_untyped_options(const ImportOptions& options) {
  const bool has_splits =
      std::ranges::any_of(options.splits, [](const auto& split) { return split.second.is_given(); });
  if (options.edges || options.features || options.labels || has_splits || options.node_names || options.num_nodes) {
    fail<ValueError>(
        "in a typed graph each input is of a type; give --edges-of, --features-of and so on in place of --edges, "
        "--features, --labels, --nodes, --num-nodes and the splits");
  }
  if (options.undirected) fail<ValueError>("for a typed graph give --reverse, and not --undirected");
  if (options.drop_repeats || options.drop_self_loops || options.random_features)
    fail<ValueError>("--drop-repeats, --drop-self-loops and --random-features are only for a graph without types");
}

void refuse_idle_options(const ImportOptions& options) {
  bool has_main_feature = false;
  bool has_feature_files = false;
  for (const TypeOptions& type : options.types) {
    for (const auto& [name, features] : type.features) {
      has_main_feature |= is_main_feature(name);
      has_feature_files |= static_cast<bool>(features.first);
    }
    if (type.has_triples && type.labels.is_given())
      fail<ValueError>("the labels of triples are their relations; leave out --labels-of");
  }
  if (!has_main_feature && (options.dtype || options.quantize != Codec::kNone))
    fail<ValueError>("--dtype and --quantize are for the features called x or feat, but there are none");
  if (!has_feature_files && options.more_features.is_raw())
    fail<ValueError>("--raw-dtype, --row-shape and --offset describe the files of --features-of");
  for (const char* field : {"%Z", "%f"}) {
    if (options.time_format.find(field) != std::string::npos) {
      fail<ValueError>(
          "leave {} out of --time-format. A fraction of a second, and UTC or an offset such as +02:00, are "
          "read after it anyway; names of other zones are not",
          field);
    }
  }
}

/// Spark and Hive put files such as _SUCCESS and .part-0.crc beside the data, and write empty parts.
std::vector<Source> with_folders_listed(const std::vector<Source>& tables) try {
  std::vector<Source> files;
  for (const Source& table : tables) {
    if (table.elements || !fs::is_directory(table.path)) {
      files.push_back(table);
      continue;
    }
    std::set<fs::path> paths;
    for (fs::recursive_directory_iterator entry(table.path), end; entry != end; ++entry) {
      if (const char first = entry->path().filename().string().front(); first == '_' || first == '.') {
        entry.disable_recursion_pending();
      } else if (!entry->is_directory() && entry->file_size() > 0) {
        paths.insert(entry->path());
      }
    }
    if (paths.empty()) fail<ValueError>("the folder {} has no files", table.path.string());
    for (const fs::path& path : paths) files.emplace_back(table).path = path;
  }
  return files;
} catch (const fs::filesystem_error& error) {
  fail<IoError>("cannot read {}: {}", error.path1().string(), error.code().message());
}

class Schema {
 public:
  explicit Schema(const ImportOptions& options) : options_(options) {
    for (const TypeOptions& type : options.types) {
      if (!type.is_of_edges() && (type.is_declared || type.count || !type.tables.empty())) known_.insert(type.type[0]);
      // Where the user lists types of node, any other name is likely a slip.
      is_closed_ |= !type.is_of_edges() && (type.is_declared || !type.tables.empty());
    }
  }

  std::vector<TypeOptions> complete() {
    for (const TypeOptions& type : options_.types) {
      if (type.is_of_edges()) add_edges(type);
    }
    for (const TypeOptions& type : options_.types) {
      if (!type.is_of_edges()) add_nodes(type);
    }
    for (const std::string& name : known_) {
      if (std::ranges::find(nodes_, std::vector{name}, &TypeOptions::type) == nodes_.end()) nodes_.push_back({{name}});
    }
    nodes_.insert(nodes_.end(), edges_.begin(), edges_.end());
    std::set<std::vector<std::string>> seen;
    for (TypeOptions& type : nodes_) {
      check_names(type);
      type.tables = with_folders_listed(type.tables);
      if (!seen.insert(type.type).second ||
          (options_.reverse && type.is_of_edges() && !seen.insert(reverse_of(type.type)).second))
        fail<ValueError>("the edges {} come about twice, by a foreign key or by --reverse", type_name(type.type));
    }
    return nodes_;
  }

 private:
  void require_known(const std::string& name, std::string_view named_by) const {
    if (known_.contains(name)) return;
    fail<ValueError>(
        "{} names the type of node {:?}, but there are only {}; mend the name, or declare it with --nodes-of", named_by,
        name, known_);
  }

  static void check_names(const TypeOptions& type) {
    for (const std::string& name : type.type) {
      if (name.empty() || name.find(':') != std::string::npos)
        fail<ValueError>("{:?} cannot name a type or a relation, as it is empty or has a colon", name);
    }
  }

  void add_edges(const TypeOptions& type) {
    if (type.tables.empty())
      fail<ValueError>("the edges {} have attributes, but no file; mend the name, or give --edges-of",
                       type_name(type.type));
    for (const std::string& end : {type.type[0], type.type[2]}) {
      if (!is_closed_ || type.has_triples) known_.insert(end);
      require_known(end, fmt::format("the relation {} of {}", type_name(type.type), type.tables[0].path.string()));
    }
    edges_.push_back(type);
  }

  void add_nodes(const TypeOptions& type) {
    const std::string& name = type.type[0];
    require_known(name, "an option");
    for (const TypeOptions::ForeignKey& key : type.foreign_keys) {
      if (type.tables.empty())
        fail<ValueError>("the nodes {:?} have a foreign key, but no table; give --nodes-of", name);
      require_known(key.target, fmt::format("the foreign key {:?} of {}", key.column, type.tables[0].path.string()));
      edges_.push_back({relation_of(type, key)});
    }
    if (!type.time_key.empty()) {
      if (type.times.is_given()) fail<ValueError>("give the nodes {:?} either --times-of or --times-by", name);
      if (std::ranges::count(type.foreign_keys, type.time_key, &TypeOptions::ForeignKey::column) == 0)
        fail<ValueError>("--times-by needs --foreign-key {}:{}=TYPE", name, type.time_key);
    }
    nodes_.push_back(type);
  }

  const ImportOptions& options_;
  std::set<std::string> known_;
  bool is_closed_ = false;
  std::vector<TypeOptions> nodes_;
  std::vector<TypeOptions> edges_;
};

}  // namespace

std::vector<TypeOptions> checked_schema(const ImportOptions& options) {
  refuse_untyped_options(options);
  refuse_idle_options(options);
  return Schema(options).complete();
}

std::vector<std::string> relation_of(const TypeOptions& type, const TypeOptions::ForeignKey& key) {
  return {type.type[0], key.column, key.target};
}

std::vector<std::string> reverse_of(const std::vector<std::string>& relation) {
  return {relation[2], "rev_" + relation[1], relation[0]};
}

}  // namespace featcache
