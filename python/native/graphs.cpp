// Graphs, sampling and datasets.
#include "base/interrupt.h"
#include "bridge.h"
#include "dataset/import/import.h"
#include "sampling/sampler.h"

namespace featcache::python {
namespace {

using Count = std::optional<int64_t>;
using Fanouts = const std::vector<int64_t>&;

void bind_graph(nb::module_& module) {
  nb::class_<Graph>(module, "Graph")
      .def_static(
          "from_edges",
          [](const Array& src, const Array& dst, Count nodes, Stream stream) {
            return Graph::from_edges(src, dst, nodes, stream);
          },
          Working())
      .def_static(
          "from_pairs",
          [](const Array& pairs, Count nodes, Count sources, Stream stream) {
            return Graph::from_pairs(pairs, nodes, sources, stream);
          },
          Working())
      .def_static("from_csc", &Graph::from_csc, Working())
      .def_prop_ro("num_nodes", &Graph::num_nodes)
      .def_prop_ro("num_sources", &Graph::num_sources)
      .def_prop_ro("num_edges", &Graph::num_edges)
      .def_prop_ro("indptr", [](const Graph& graph) { return graph.indptr(); })
      .def_prop_ro("indices", [](const Graph& graph) { return graph.indices(); })
      .def_prop_ro("edge_ids", [](const Graph& graph) { return graph.edge_ids(); })
      .def_prop_ro("device", [](const Graph& graph) { return graph.placement().name(); })
      .def("without_edge_ids", &Graph::without_edge_ids)
      .def(
          "to", [](const Graph& graph, const std::string& where, Stream stream) { return graph.to(where, stream); },
          Working());
  module.def("nodes_by_degree", nodes_by_degree, Working());
  module.def(
      "add_self_loops",
      [](const Graph& graph, bool only_missing, Stream stream) {
        return add_self_loops(graph, {only_missing}, stream);
      },
      Working());

  nb::class_<Segments>(module, "Segments")
      .def_static(
          "from_ids",
          [](const Array& ids, Count count, Stream stream) { return Segments::from_ids(ids, count, stream); },
          Working())
      .def_prop_ro("count", &Segments::count)
      .def_prop_ro("offsets", [](const Segments& groups) { return groups.offsets(); })
      .def_prop_ro("ids", [](const Segments& groups) { return groups.ids(); })
      .def_prop_ro("device", [](const Segments& groups) { return groups.placement().name(); })
      .def(
          "to",
          [](const Segments& groups, const std::string& where, Stream stream) { return groups.to(where, stream); },
          Working());
  module.def(
      "batch_graphs",
      [](const std::vector<Graph>& graphs, Stream stream) {
        const GraphBatch batch = batch_graphs(graphs, stream);
        return std::tuple(batch.graph, batch.nodes);
      },
      Working());
}

void bind_sampling(nb::module_& module) {
  nb::enum_<Exclude>(module, "Exclude")
      .value("nothing", Exclude::kNothing)
      .value("seed_edges", Exclude::kSeedEdges)
      .value("seed_edges_and_reverses", Exclude::kSeedEdgesAndReverses);
  nb::class_<Sampling>(module, "Sampling")
      .def(nb::init<bool, std::optional<Array>, bool, int64_t, bool, int64_t, Exclude>());
  // Copies, as a reference into a batch would keep all of its rows leased.
  nb::class_<Sample>(module, "Sample")
      .def_ro("seeds", &Sample::seeds, nb::rv_policy::copy)
      .def_ro("input_nodes", &Sample::input_nodes, nb::rv_policy::copy)
      .def_ro("blocks", &Sample::blocks, nb::rv_policy::copy)
      .def_ro("edge_ids", &Sample::edge_ids, nb::rv_policy::copy)
      .def_ro("pairs", &Sample::pairs, nb::rv_policy::copy);
  module.def(
      "sample",
      [](const Graph& graph, const Array& seeds, Fanouts fanouts, uint64_t seed, const Sampling& sampling,
         uint64_t batch_number,
         Stream stream) { return sample(graph, seeds, {fanouts, seed, sampling, batch_number}, stream); },
      Working());
  module.def(
      "sample_hop",
      [](const Graph& graph, const Array& destinations, const Array& known_sources, int64_t fanout, uint64_t seed,
         const Sampling& sampling) { return sample_hop(graph, destinations, known_sources, fanout, seed, sampling); },
      Working());
}

/// The arrays are on the host, and named as the flags of `featcache import`.
void import_arrays(const std::filesystem::path& folder, const std::vector<std::tuple<std::string, Array>>& arrays,
                   int64_t nodes, const std::optional<std::string>& dtype, bool undirected,
                   std::optional<int64_t> split, bool replace) {
  ImportOptions options;
  for (const auto& [role, array] : arrays) {
    Source& source = role == "edges"      ? options.edges
                     : role == "features" ? options.features
                     : role == "labels"   ? options.labels
                                          : options.splits[role];
    source.path = "the array for " + role;
    source.elements = array;
  }
  options.num_nodes = nodes;
  options.dtype = dtype_named(dtype);
  options.undirected = undirected;
  options.split_choice = split ? std::to_string(*split) : "";
  options.replace = replace;
  options.progress = [](std::string_view, int64_t, int64_t) { interrupt_check(); };
  import_dataset(folder, options);
}

void bind_datasets(nb::module_& module) {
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

}  // namespace

void bind_graphs(nb::module_& module) {
  bind_graph(module);
  bind_sampling(module);
  bind_datasets(module);
}

}  // namespace featcache::python
