#pragma once

#include <deque>

#include "dataset/import/node_import.h"
#include "dataset/import/typed/times.h"

namespace featcache {

/// The options that every input of a typed import shares, and no inputs.
ImportOptions shared_options(const ImportOptions& whole);

/// One input of a type: its times, its labels, a split or a feature. It is imported as that of a plain graph is, with
/// options that have only this input, and with the type's nodes or edges in place of the graph's nodes.
class Attribute {
 public:
  /// What all attributes of a type need. It must outlive them.
  struct Owner {
    const Workspace& whole;
    const TypeOptions& given;
    /// Its open tables.
    const std::deque<Input>& tables;
    Nodes& items;
    /// Is given what is written.
    TypeManifest& written;
  };

  /// Opens each of the type's, which may fix the number of its nodes.
  static std::deque<Attribute> open_all(const Owner& owner);

  enum class Kind : uint8_t { kTimes, kLabels, kSplit, kFeature };
  Attribute(const Owner& owner, Kind kind, std::string name, const Source& source);

  /// As NodeImport's.
  void require_sure_count(const LargestNode& largest) const;
  void meet_labelled_nodes(LargestNode& largest, int64_t& mentions);
  void write();
  /// Set once it is written, if it has the times.
  [[nodiscard]] std::optional<TimeKind> time_kind() const { return time_kind_; }

 private:
  /// The source's columns in each of the type's tables.
  [[nodiscard]] std::vector<NodeTable> own_columns(const Source& source) const;
  void open_times(const Source& source);
  void open_feature(const Source& source, Published& published);
  void write_own_times();

  Owner owner_;
  Kind kind_;
  std::string name_;
  ImportOptions options_;
  Workspace work_;
  std::vector<NodeTable> columns_;
  /// For times in a file of their own.
  std::optional<Input> times_;
  std::optional<TimeKind> time_kind_;
  /// For all but times.
  std::optional<NodeImport> import_;
};

}  // namespace featcache
