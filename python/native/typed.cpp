// Typed graphs, and their samplers and loader.
#include "typed.h"

#include "runtime/ids.h"
#include "sampling/sample_hop.h"
#include "sampling/subgraph.h"

namespace featcache::python {
namespace {

using Fanouts = const std::vector<int64_t>&;
using Seeds = const std::vector<TypedSeeds>&;

void bind_hetero_graph(nb::module_& module) {
  using Self = const HeteroGraph&;
  nb::class_<HeteroGraph>(module, "HeteroGraph")
      .def_static(
          "create",
          [](const std::vector<std::tuple<EdgeType, Graph>>& given, const std::map<std::string, int64_t>& num_nodes,
             const std::map<std::string, Array>& node_times, const std::map<EdgeType, Array>& edge_times,
             Stream stream) {
            std::vector<Relation> relations;
            relations.reserve(given.size());
            for (const auto& [type, graph] : given) relations.push_back({type, graph});
            return HeteroGraph(relations, {num_nodes, node_times, edge_times}, stream);
          },
          Working())
      .def_prop_ro("relations",
                   [](Self self) {
                     std::vector<std::tuple<EdgeType, Graph>> relations;
                     for (const auto& [type, graph] : self.relations()) relations.emplace_back(type, graph);
                     return relations;
                   })
      .def_prop_ro("num_nodes", [](Self self) { return self.num_nodes(); })
      .def_prop_ro("node_times", [](Self self) { return self.node_times(); })
      .def_prop_ro("edge_times", [](Self self) { return self.edge_times(); })
      .def_prop_ro("device", [](Self self) { return self.placement().name(); })
      .def("to", [](Self self, const std::string& where, Stream stream) { return self.to(where, stream); }, Working());
}

void bind_typed_sampling(nb::module_& module) {
  nb::class_<TypedSeeds>(module, "TypedSeeds")
      .def(nb::init<std::variant<std::string, EdgeType>, Array, std::optional<Array>>());
  nb::enum_<TemporalStrategy>(module, "TemporalStrategy")
      .value("uniform", TemporalStrategy::kUniform)
      .value("last", TemporalStrategy::kLast);
  nb::class_<TypedSampling>(module, "TypedSampling")
      .def(nb::init<std::map<EdgeType, std::vector<int64_t>>, std::map<EdgeType, Array>, bool, TemporalStrategy>());
  // Copies, as a reference into a batch would keep all of its rows leased.
  nb::class_<HeteroSample>(module, "HeteroSample")
      .def_ro("seeds", &HeteroSample::seeds, nb::rv_policy::copy)
      .def_ro("input_nodes", &HeteroSample::input_nodes, nb::rv_policy::copy)
      .def_ro("subgraphs", &HeteroSample::subgraphs, nb::rv_policy::copy)
      .def_ro("blocks", &HeteroSample::blocks, nb::rv_policy::copy)
      .def_ro("edge_ids", &HeteroSample::edge_ids, nb::rv_policy::copy)
      .def_ro("pairs", &HeteroSample::pairs, nb::rv_policy::copy);
  module.def(
      "sample_typed",
      [](const HeteroGraph& graph, Seeds seeds, Fanouts fanouts, uint64_t seed, const Sampling& sampling,
         uint64_t batch_number, const TypedSampling& typed,
         Stream stream) { return sample(graph, seeds, {fanouts, seed, sampling, batch_number}, typed, stream); },
      Working());
  module.def(
      "sample_subgraph",
      [](const HeteroGraph& graph, Seeds seeds, Fanouts fanouts, uint64_t seed, bool replace,
         const TypedSampling& typed) {
        const Subgraph drawn =
            sample_subgraph(graph, seeds, {fanouts, seed, {.replace = replace, .edge_ids = true}}, typed);
        return std::tuple(drawn.ids, drawn.part_sizes, drawn.sampled_nodes, drawn.sampled_edges);
      },
      Working());
  // For ids on the host that are not negative: those that are distinct, and each one's position among them.
  module.def(
      "distinct_ids",
      [](const Array& ids) {
        const Array places = checked_ids(ids, {INT64_MAX, "id", "ids"}, kInt64, Placement::cpu(), {});
        return std::tuple(number_sources_cpu(Array::empty({0}, kInt64), places, INT64_MAX), places);
      },
      Working());
}

void bind_hetero_loader(nb::module_& module) {
  using Self = const HeteroBatch&;
  nb::class_<HeteroBatch, HeteroSample>(module, "HeteroBatch")
      .def_ro("seed_numbers", &HeteroBatch::seed_numbers, nb::rv_policy::copy)
      .def_prop_ro("node_features", [](Self self) { return by_type_and_name(self.node_features); })
      .def_prop_ro("edge_features", [](Self self) {
        std::vector<decltype(by_type_and_name(self.node_features))> layers;
        layers.reserve(self.edge_features.size());
        for (const auto& layer : self.edge_features) layers.push_back(by_type_and_name(layer));
        return layers;
      });
  nb::class_<HeteroLoader>(module, "HeteroLoader")
      .def_static(
          "create",
          [](const HeteroGraph& graph, const std::optional<FeatureStore>& store, Seeds seeds,
             const LoaderOptions& options, const TypedSampling& typed, Stream stream) {
            return HeteroLoader(graph, store ? *store : FeatureStore(std::vector<FeatureStore::Entry>()), seeds,
                                options, typed, stream);
          },
          Waiting())
      .def("start_epoch", &HeteroLoader::start_epoch, Working())
      .def("resume", nb::overload_cast<int64_t, int64_t, uint64_t>(&HeteroLoader::resume), Working())
      .def("next", &HeteroLoader::next, Waiting())
      .def_prop_ro("num_batches", &HeteroLoader::num_batches)
      .def("stats", &HeteroLoader::stats);
}

}  // namespace

void bind_typed(nb::module_& module) {
  bind_hetero_graph(module);
  bind_typed_sampling(module);
  bind_hetero_loader(module);
}

}  // namespace featcache::python
