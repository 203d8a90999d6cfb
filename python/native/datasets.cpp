// Opening datasets, and writing them from arrays.
#include "base/fail.h"
#include "base/interrupt.h"
#include "dataset/import/import.h"
#include "dataset/manifest.h"
#include "typed.h"

namespace featcache::python {
namespace {

ImportOptions options_for(const std::optional<std::string>& dtype, std::optional<int64_t> split, bool replace) {
  ImportOptions options;
  options.dtype = dtype_named(dtype);
  options.split_choice = split ? std::to_string(*split) : "";
  options.replace = replace;
  options.progress = [](std::string_view, int64_t, int64_t) { interrupt_check(); };
  return options;
}

/// The arrays are on the host, and named as the flags of `featcache import`.
void import_arrays(const std::filesystem::path& folder, const std::vector<std::tuple<std::string, Array>>& arrays,
                   int64_t nodes, const std::optional<std::string>& dtype, bool undirected,
                   std::optional<int64_t> split, bool replace) {
  ImportOptions options = options_for(dtype, split, replace);
  for (const auto& [role, array] : arrays) {
    Source& source = role == "edges"      ? options.edges
                     : role == "features" ? options.features
                     : role == "labels"   ? options.labels
                                          : options.splits[role];
    source.path = "the array for " + role;
    source.elements = array;
  }
  options.num_nodes = nodes;
  options.undirected = undirected;
  import_dataset(folder, options);
}

/// A type; the role, which for any feature is "features"; the attribute's name; and its rows.
using TypedArray = std::tuple<std::vector<std::string>, std::string, std::string, Array>;

void import_typed_arrays(const std::filesystem::path& folder, const std::map<std::string, int64_t>& num_nodes,
                         const std::vector<TypedArray>& arrays, const std::optional<std::string>& dtype, bool reverse,
                         std::optional<int64_t> split, bool replace) {
  ImportOptions options = options_for(dtype, split, replace);
  options.reverse = reverse;
  for (const auto& [name, count] : num_nodes) options.of_type({name}).count = count;
  for (const auto& [names, role, name, array] : arrays) {
    TypeOptions& type = options.of_type(names);
    Source& source = role == "edges"      ? type.tables.emplace_back()
                     : role == "features" ? type.features[name].first
                     : role == "labels"   ? type.labels
                     : role == "times"    ? type.times
                                          : type.splits[role];
    source.path = fmt::format("{} of {}", name, type_name(names));
    source.elements = array;
  }
  import_dataset(folder, options);
}

/// As the arguments of a DiskFeature.
auto location_parts(const TableLocation& location) {
  return std::tuple(location.files, location.key, location.dtype ? std::optional(location.dtype->name()) : std::nullopt,
                    location.row_shape, location.offset);
}

void bind_hetero_dataset(nb::module_& module) {
  nb::class_<HeteroDataset>(module, "HeteroDataset")
      .def_static("open", &HeteroDataset::open, Working())
      .def_ro("graph", &HeteroDataset::graph, nb::rv_policy::copy)
      .def_prop_ro("features",
                   [](const HeteroDataset& data) {
                     std::vector<FeatureHandle> features;
                     features.reserve(data.features.size());
                     for (const FeatureStore::Entry& entry : data.features) features.push_back({entry.feature});
                     return features;
                   })
      .def_ro("labels", &HeteroDataset::labels, nb::rv_policy::copy)
      .def_ro("train", &HeteroDataset::train, nb::rv_policy::copy)
      .def_ro("valid", &HeteroDataset::valid, nb::rv_policy::copy)
      .def_ro("test", &HeteroDataset::test, nb::rv_policy::copy);
  // In the order of `features`.
  module.def("features_of_typed_dataset", [](const std::filesystem::path& folder) {
    std::vector<std::tuple<std::vector<std::string>, std::string, decltype(location_parts({}))>> features;
    for (const TypeManifest& type : Manifest::read(folder).types) {
      for (const auto& [name, location] : type.features)
        features.emplace_back(type.type, name, location_parts(located_in(folder, location)));
    }
    return features;
  });
  module.def("import_typed_arrays", import_typed_arrays, Waiting());
}

}  // namespace

void bind_datasets(nb::module_& module) {
  bind_hetero_dataset(module);
  module.def("features_of_dataset",
             [](const std::filesystem::path& folder) { return location_parts(features_of(folder)); });
  nb::class_<Dataset>(module, "Dataset")
      .def_static("open", &Dataset::open, Working())
      .def_ro("graph", &Dataset::graph, nb::rv_policy::copy)
      .def_prop_ro("features",
                   [](const Dataset& data) {
                     return data.features ? std::optional(FeatureHandle{data.features}) : std::nullopt;
                   })
      .def_ro("features_path", &Dataset::features_path)
      .def_ro("labels", &Dataset::labels, nb::rv_policy::copy)
      .def_ro("train", &Dataset::train, nb::rv_policy::copy)
      .def_ro("valid", &Dataset::valid, nb::rv_policy::copy)
      .def_ro("test", &Dataset::test, nb::rv_policy::copy)
      .def_ro("graph_ids", &Dataset::graph_ids, nb::rv_policy::copy)
      .def_ro("graph_labels", &Dataset::graph_labels, nb::rv_policy::copy);
  module.def("import_arrays", import_arrays, Waiting());
}

}  // namespace featcache::python
