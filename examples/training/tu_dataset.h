// Small labelled graphs in the layout of the TU collection, such as MUTAG.
#pragma once

#include <featcache/featcache.h>

#include <filesystem>
#include <vector>

namespace training {

/// Classes and node kinds are numbered from 0, in the order of their labels in the files.
struct TuDataset {
  std::vector<featcache::Graph> graphs;
  std::vector<int64_t> classes;
  std::vector<std::vector<int64_t>> node_kinds;
  int64_t num_classes = 0;
  int64_t num_node_kinds = 0;
};

/// The folder NAME holds NAME_A.txt, NAME_graph_indicator.txt, NAME_graph_labels.txt and NAME_node_labels.txt.
TuDataset read_tu_dataset(const std::filesystem::path& folder);

}  // namespace training
