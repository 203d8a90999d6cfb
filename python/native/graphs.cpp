// Graphs, sampling and datasets.
#include "base/interrupt.h"
#include "bridge.h"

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
      "random_walks",
      [](const Graph& graph, const Array& starts, int64_t length, uint64_t seed, Stream stream) {
        return random_walks(graph, starts, length, seed, stream);
      },
      Working());
}

}  // namespace

void bind_graphs(nb::module_& module) {
  bind_graph(module);
  bind_sampling(module);
}

}  // namespace featcache::python
