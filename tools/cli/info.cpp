#include "cli/info.h"

#include "common/json.h"
#include "common/text.h"
#include "core/arrays.h"
#include "core/fail.h"
#include "featcache/dataset.h"
#include "graph/graph_access.h"

namespace featcache::tools {
namespace {

void check_entries(const Dataset& data, const std::filesystem::path& folder) {
  try {
    require_checked(data.graph);
    for (const auto& [ids, what] :
         {std::pair{&data.train, "train node"}, {&data.valid, "valid node"}, {&data.test, "test node"}}) {
      checked_ids(*ids, {data.graph.num_nodes(), what, "nodes"}, kInt64, Placement::cpu(), {});
    }
  } catch (const Error& error) {
    fail<IoError>("the dataset {} is damaged: {}", folder.string(), error.what());
  }
}

Shape shape_of(const Feature& features) { return with_rows(features.num_rows(), features.row_shape()); }

Json table_json(const Shape& shape, DType dtype) {
  return {{"shape", shape}, {"dtype", dtype.name()}, {"bytes", byte_size(shape, dtype)}};
}

std::string table_line(const Shape& shape, DType dtype) {
  return fmt::format("{} {}, {}", shape_text(shape), dtype.name(),
                     bytes_text(static_cast<double>(byte_size(shape, dtype))));
}

Json info_json(const Dataset& data) {
  Json json{{"num_nodes", data.graph.num_nodes()},
            {"num_edges", data.graph.num_edges()},
            {"id_dtype", data.graph.indices().dtype().name()},
            {"max_in_degree", max_degree(data.graph.indptr())},
            {"features", data.features ? table_json(shape_of(*data.features), data.features->dtype()) : Json()},
            {"labels", data.labels ? table_json(data.labels->shape(), data.labels->dtype()) : Json()},
            {"num_train", data.train.size()},
            {"num_valid", data.valid.size()},
            {"num_test", data.test.size()}};
  if (data.features) json["features"]["path"] = data.features_path.string();
  return json;
}

void print_text(const Dataset& data) {
  fmt::print("nodes     {} ({} ids)\n", count_text(data.graph.num_nodes()), data.graph.indices().dtype().name());
  fmt::print("edges     {} (at most {} into one node)\n", count_text(data.graph.num_edges()),
             count_text(max_degree(data.graph.indptr())));
  fmt::print("features  {}\n", data.features ? table_line(shape_of(*data.features), data.features->dtype()) + ", in " +
                                                   printable(data.features_path.string())
                                             : "none");
  fmt::print("labels    {}\n", data.labels ? table_line(data.labels->shape(), data.labels->dtype()) : "none");
  fmt::print("splits    {} train, {} valid, {} test\n", count_text(data.train.size()), count_text(data.valid.size()),
             count_text(data.test.size()));
}

}  // namespace

void print_info(const std::filesystem::path& folder, bool as_json) {
  // No row is read, so the disk need not be measured.
  const Dataset data = Dataset::open(folder, {.merge_gap_bytes = 0});
  check_entries(data, folder);
  as_json ? print_json(info_json(data)) : print_text(data);
}

}  // namespace featcache::tools
