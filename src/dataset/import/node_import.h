#pragma once

#include "dataset/import/edge_reader.h"
#include "dataset/import/node_table.h"
#include "dataset/import/published.h"

namespace featcache {

/// The part of an import that is about the options' features, labels and splits.
class NodeImport {
 public:
  /// Opens the inputs, and fixes the number of nodes by all that tell it, so that they are compared before the long
  /// work.
  NodeImport(Workspace& work, Published published, Nodes& nodes);
  NodeImport(const NodeImport&) = delete;
  NodeImport& operator=(const NodeImport&) = delete;

  /// Throws if a row that may be a header was counted, and the edges have just one node fewer.
  void require_sure_count(const LargestNode& largest) const;
  /// For nodes that are not counted yet, as one without edges may still have a label.
  void meet_labelled_nodes(LargestNode& largest, int64_t& mentions);
  /// Once the number of nodes is fixed.
  void write();

 private:
  /// The features or the labels.
  struct NodeInput {
    std::optional<Input> input;
    /// Set if that is text.
    std::optional<NodeTable> table;

    [[nodiscard]] const StoredArray* array() const { return input ? input->array() : nullptr; }
  };

  [[nodiscard]] std::vector<size_t> split_columns_in(const Source& source) const;
  void open_labels();
  void open_features();
  void declare_names(const TextTable& table, size_t column);
  void count_nodes();
  void count_rows(const NodeInput& part, bool has_every_node);
  void write_splits();
  void write_labels();

  Workspace& work_;
  const ImportOptions& options_;
  Published published_;
  Nodes& nodes_;
  NodeInput features_;
  NodeInput labels_;
  std::map<std::string, Input> splits_;
  /// The table whose rows gave the number of nodes, if the first of them may be a header.
  std::string counted_unsurely_;
};

}  // namespace featcache
