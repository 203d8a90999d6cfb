// Google Benchmark for each kernel and sampler: on the CPU, and on cuda:0 if it works. Outputs are reused where an
// operation can write into one. With --small the inputs are tiny, which only shows that every case runs.
#include <benchmark/benchmark.h>
#include <featcache/featcache.h>

#include <cmath>
#include <cstring>
#include <functional>
#include <numeric>

#include "runtime/arrays.h"
#include "runtime/float_arrays.h"

namespace featcache {
namespace {

using Ids = std::vector<int64_t>;

/// What is timed, and how many items it handles: edges, entries or centres.
struct Case {
  std::function<void()> run;
  int64_t items;
};

double uniform(uint64_t key, int64_t i) { return static_cast<double>(random_word(key, i) >> 11) * 0x1p-53; }

/// The larger the skew, the more ids are low.
Ids random_ids(int64_t count, int64_t bound, uint64_t key, double skew = 1) {
  Ids ids(count);
  for (int64_t i = 0; i < count; ++i)
    ids[i] = static_cast<int64_t>(std::pow(uniform(key, i), skew) * static_cast<double>(bound));
  return ids;
}

Array narrow(const Ids& ids) { return std::vector<int32_t>(ids.begin(), ids.end()); }

Array skewed_ends(int64_t edges, int64_t nodes, uint64_t key) {
  Ids ids = random_ids(edges, nodes, key, 3.52);
  for (int64_t& id : ids) id = id * 7919 % nodes;
  return narrow(ids);
}

Ids joined(Ids first, const Ids& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

class Suite {
 public:
  Suite(Placement where, int64_t divisor) : where_(where), divisor_(divisor) {}

  void add_all() {
    add_products();
    add_gradients();
    add_edge_operations();
    add_batching();
    add_sparse_bmm();
    add_knn();
    add_samplers();
  }

 private:
  /// The case is made when it is first run, so that a filter spares the others' inputs.
  void add(const std::string& name, const std::function<Case()>& make) {
    const auto timed = [make, where = where_](benchmark::State& state) {
      const Case work = make();
      work.run();
      synchronize(where);
      for ([[maybe_unused]] const auto iteration : state) {
        work.run();
        synchronize(where);
      }
      state.SetItemsProcessed(state.iterations() * work.items);
    };
    // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): the library keeps what is registered.
    benchmark::RegisterBenchmark((where_.name() + "/" + name).c_str(), timed)
        ->UseRealTime()
        ->Unit(benchmark::kMicrosecond);
  }

  [[nodiscard]] int64_t scaled(int64_t size) const { return std::max<int64_t>(size / divisor_, 2); }

  [[nodiscard]] Array floats(const Shape& shape, DType dtype = kFloat32) const {
    const Array array = Array::empty(shape, dtype);
    const FloatTable table = float_table(array, "the values");
    for (int64_t i = 0, count = array.size(); i < count; ++i) table.store(0, i, uniform(count, i));
    return array.to(where_);
  }

  /// The degrees of the standard workload's graph: 1M nodes and 20M edges, a quarter of them at 1% of the nodes.
  const Graph& graph() {
    if (graph_.num_nodes() > 0) return graph_;
    const int64_t nodes = scaled(1'000'000);
    const auto ends = [&](uint64_t key) { return skewed_ends(20 * nodes, nodes, key); };
    return graph_ = Graph::from_edges(ends(1), ends(2), nodes).without_edge_ids().to(where_);
  }

  Array seeds(uint64_t key = 3) { return narrow(random_ids(scaled(1024), graph().num_nodes(), key)); }
  /// The input layer of a batch of that workload.
  Graph block() { return sample(graph(), seeds(), {{10, 10}}).blocks[0]; }
  [[nodiscard]] Graph hub() const {
    return Graph::from_csc(Ids{0, scaled(1'000'000)}, narrow(random_ids(scaled(1'000'000), scaled(60'000), 4)),
                           scaled(60'000))
        .to(where_);
  }

  /// No heads means no weights.
  Case product(const Graph& edges, int64_t width, Reduce reduce, int64_t heads, DType dtype = kFloat32) const {
    const Shape row{std::max<int64_t>(heads, 1), width / std::max<int64_t>(heads, 1)};
    return {[=, rows = floats(with_rows(edges.num_sources(), row), dtype),
             out = floats(with_rows(edges.num_nodes(), row)), weights = floats({edges.num_edges(), heads})] {
              spmm_into(edges, rows, out.mutable_view(),
                        {reduce, heads > 0 ? std::optional<Array>(weights) : std::nullopt, kFloat32});
            },
            edges.num_edges()};
  }

  void add_products() {
    for (const int64_t width : {16, 128, 602})
      add("spmm/sum/" + std::to_string(width), [this, width] { return product(block(), width, Reduce::kSum, 0); });
    add("spmm/mean/128", [this] { return product(block(), 128, Reduce::kMean, 0); });
    add("spmm/max/128", [this] { return product(block(), 128, Reduce::kMax, 0); });
    add("spmm/weighted/128", [this] { return product(block(), 128, Reduce::kSum, 1); });
    add("spmm/weighted/8x16", [this] { return product(block(), 128, Reduce::kSum, 8); });
    add("spmm/from_float16/128", [this] { return product(block(), 128, Reduce::kSum, 0, kFloat16); });
    add("spmm/from_bfloat16/128", [this] { return product(block(), 128, Reduce::kSum, 0, kBFloat16); });
    add("spmm/one_hub/128", [this] { return product(hub(), 128, Reduce::kSum, 0); });
    add("spmm/whole_graph/16", [this] { return product(graph(), 16, Reduce::kSum, 0); });
    add("spmm/from_lease/128", [this] {
      const Graph edges = block();
      const auto table = MemoryFeature::create(floats({edges.num_sources(), 128}));
      return Case{[=, lease = table->acquire(random_ids(edges.num_sources(), edges.num_sources(), 5)),
                   out = floats({edges.num_nodes(), 128})] { spmm_into(edges, lease, out.mutable_view()); },
                  edges.num_edges()};
    });
  }

  /// A case on the block, with rows of 128 for its sources and destinations, and a value per edge.
  struct Operands {
    Graph graph;
    Array sources;
    Array nodes;
    Array edges;
    Array sources_out;
    Array edges_out;
  };
  void add_on_block(const std::string& name, int64_t heads, const std::function<void(const Operands&)>& work) {
    add(name, [this, heads, work] {
      const Graph edges = block();
      const Shape sources{edges.num_sources(), heads, 128 / heads};
      const Operands operands{edges,
                              floats(sources),
                              floats({edges.num_nodes(), heads, 128 / heads}),
                              floats({edges.num_edges(), heads}),
                              floats(sources),
                              floats({edges.num_edges(), heads})};
      return Case{[operands, work] { work(operands); }, edges.num_edges()};
    });
  }

  void add_gradients() {
    for (const auto& [name, reduce] :
         {std::pair("sum", Reduce::kSum), {"mean", Reduce::kMean}, {"max", Reduce::kMax}}) {
      add_on_block(std::string("spmm_rows_grad/") + name + "/128", 1, [reduce = reduce](const Operands& x) {
        spmm_rows_grad_into(x.graph, x.sources, x.nodes, x.sources_out.mutable_view(), {reduce});
      });
    }
    add_on_block("spmm_rows_grad/weighted/128", 1, [](const Operands& x) {
      spmm_rows_grad_into(x.graph, {}, x.nodes, x.sources_out.mutable_view(), {.weights = x.edges});
    });
    // Self loops make a new graph, which has yet to be transposed.
    add_on_block("spmm_rows_grad/on_a_new_graph/128", 1, [](const Operands& x) {
      spmm_rows_grad_into(add_self_loops(x.graph), {}, x.nodes, x.sources_out.mutable_view());
    });
    add_on_block("spmm_weights_grad/8x16", 8, [](const Operands& x) {
      spmm_weights_grad_into(x.graph, x.sources, x.nodes, x.edges_out.mutable_view(), {.weights = x.edges});
    });
  }

  void add_edge_operations() {
    add_on_block("sddmm/128", 1,
                 [](const Operands& x) { sddmm_into(x.graph, x.sources, x.nodes, x.edges_out.mutable_view()); });
    for (const int64_t heads : {1, 8}) {
      add_on_block("edge_softmax/" + std::to_string(heads), heads,
                   [](const Operands& x) { edge_softmax_into(x.graph, x.edges, x.edges_out.mutable_view()); });
      add_on_block("edge_softmax_grad/" + std::to_string(heads), heads, [](const Operands& x) {
        edge_softmax_grad_into(x.graph, x.edges, x.edges, x.edges_out.mutable_view());
      });
    }
    add("edge_softmax/one_hub", [this] {
      const Graph edges = hub();
      return Case{[edges, scores = floats({edges.num_edges()})] { edge_softmax(edges, scores); }, edges.num_edges()};
    });
    add_on_block("gcn_norm", 1, [](const Operands& x) { gcn_norm(x.graph); });
    add_on_block("gcn_norm_grad", 1, [](const Operands& x) {
      const Array values = relaid(x.edges, 0, kFloat32, {x.graph.num_edges()}, {});
      gcn_norm_grad(x.graph, values, values);
    });
    add_on_block("add_self_loops", 1, [](const Operands& x) { add_self_loops(x.graph); });
    add("from_edges", [this] {
      const int64_t edges = scaled(1'000'000);
      const auto ends = [&](uint64_t key) { return narrow(random_ids(edges, edges / 16, key)).to(where_); };
      return Case{[src = ends(6), dst = ends(7)] { Graph::from_edges(src, dst); }, edges};
    });
  }

  /// 1,024 graphs of 24 nodes and 52 edges.
  [[nodiscard]] std::vector<Graph> molecules() const {
    std::vector<Graph> graphs(scaled(1024));
    for (size_t i = 0; i < graphs.size(); ++i)
      graphs[i] = Graph::from_edges(random_ids(52, 24, 2 * i), random_ids(52, 24, 2 * i + 1), 24).to(where_);
    return graphs;
  }

  void add_batching() {
    add("batch_graphs", [this] { return Case{[graphs = molecules()] { batch_graphs(graphs); }, 52 * scaled(1024)}; });
    for (const auto& [name, reduce] : {std::pair("mean", Reduce::kMean), {"max", Reduce::kMax}}) {
      for (const bool backward : {false, true}) {
        add(std::string(backward ? "readout_grad/" : "readout/") + name + "/128", [this, backward, reduce = reduce] {
          const Segments nodes = batch_graphs(molecules()).nodes;
          return Case{[=, rows = floats({nodes.num_rows(), 128}), grad = floats({nodes.count(), 128})] {
                        backward ? readout_grad(nodes, rows, grad, {reduce}) : readout(nodes, rows, {reduce});
                      },
                      nodes.num_rows()};
        });
      }
    }
  }

  /// 64 matrices of 1,024 x 1,024 with 16 entries a row, times 64 columns.
  void add_sparse_bmm() {
    for (const std::string variant : {"sorted", "shuffled", "dense_grad", "values_grad"}) {
      add("sparse_bmm/" + variant, [this, variant] {
        const Shape shape{scaled(64), scaled(1024), scaled(1024)};
        const int64_t count = shape[0] * shape[1] * 16;
        Ids matrices = random_ids(count, shape[0], 8);
        Ids rows = random_ids(count, shape[1], 9);
        for (int64_t i = 0; variant != "shuffled" && i < count; ++i) {
          matrices[i] = i / 16 / shape[1];
          rows[i] = i / 16 % shape[1];
        }
        const Array all = joined(joined(matrices, rows), random_ids(count, shape[2], 10));
        return Case{[=, indices = relaid(all, 0, kInt64, {3, count}, {}).to(where_), values = floats({count}),
                     dense = floats({shape[0], shape[2], 64}), out = floats({shape[0], shape[1], 64})] {
                      if (variant == "dense_grad")
                        return sparse_bmm_dense_grad_into(indices, values, shape, dense, out.mutable_view());
                      if (variant == "values_grad")
                        return sparse_bmm_values_grad_into(indices, shape, dense, out, values.mutable_view());
                      sparse_bmm_into(indices, values, shape, dense, out.mutable_view());
                    },
                    count};
      });
    }
  }

  void add_knn() {
    const auto add_case = [this](const std::string& name, int64_t dimensions, int64_t k, int64_t examples,
                                 bool cosine) {
      add("knn_graph/" + name, [this, dimensions, k, examples, cosine] {
        const int64_t points = scaled(8192);
        Ids batch(points);
        for (int64_t i = 0; i < points; ++i) batch[i] = i * examples / points;
        return Case{[=, x = floats({points, dimensions})] { knn_graph(x, k, {.batch = batch, .cosine = cosine}); },
                    points};
      });
    };
    for (const int64_t dimensions : {3, 6, 8, 64}) add_case(std::to_string(dimensions), dimensions, 16, 1, false);
    add_case("cosine/64", 64, 16, 1, true);
    add_case("k_200/3", 3, 200, 1, false);
    add_case("8_examples/3", 3, 16, 8, false);
    add_case("32_examples/3", 3, 16, 32, false);
  }

  /// Each run has new seeds, as the graph would otherwise stay in the CPU's cache.
  void add_sampler(const std::string& name, const Sampling& method, bool weighted = false, bool pinned = false) {
    add("sample/" + name, [this, method, weighted, pinned] {
      const Graph source = pinned ? graph().to("pinned") : graph();
      SampleOptions options{{10, 10}, 0, method};
      if (weighted) options.sampling.weights = floats({source.num_edges()});
      const Shape shape = method.negatives > 0 ? Shape{2, scaled(1024) / 2} : Shape{scaled(1024)};
      std::vector<Array> batches(scaled(128));
      int64_t edges = 0;
      for (size_t i = 0; i < batches.size(); ++i) {
        batches[i] = relaid(seeds(100 + i), 0, kInt32, shape, {}).to(where_);
        for (const Graph& drawn : sample(source, batches[i], options).blocks) edges += drawn.num_edges();
      }
      return Case{[source, batches, options]() mutable {
                    sample(source, batches[++options.batch_number % batches.size()], options);
                  },
                  edges / std::ssize(batches)};
    });
  }

  /// The standard graph's nodes and edges, spread over 4 types and 16 relations.
  const HeteroGraph& typed_graph() {
    if (!typed_graph_.relations().empty()) return typed_graph_;
    const int64_t nodes = scaled(250'000);
    std::vector<Relation> relations;
    for (const char* source : {"a", "b", "c", "d"}) {
      for (const char* destination : {"a", "b", "c", "d"}) {
        const uint64_t key = 2 * relations.size();
        const Graph edges =
            Graph::from_edges(skewed_ends(5 * nodes, nodes, key), skewed_ends(5 * nodes, nodes, key + 1), nodes);
        relations.push_back({{source, "to", destination}, edges.without_edge_ids()});
      }
    }
    return typed_graph_ = HeteroGraph(relations).to(where_);
  }

  /// To be compared by edges a second.
  void add_typed_sampler(int64_t batch_size, bool is_typed) {
    add("sample/batch_" + std::to_string(batch_size) + (is_typed ? "/typed" : "/untyped"), [=, this] {
      const auto edges_drawn = [this, is_typed](const Array& nodes) {
        int64_t edges = 0;
        if (!is_typed) {
          for (const Graph& block : sample(graph(), nodes, {{10, 10}}).blocks) edges += block.num_edges();
          return edges;
        }
        for (const auto& layer : sample(typed_graph(), {{"a", nodes}}, {{10, 10}}).blocks) {
          for (const auto& [type, block] : layer) edges += block.num_edges();
        }
        return edges;
      };
      std::vector<Array> batches(scaled(128 * 1024 / batch_size));
      int64_t edges = 0;
      for (size_t i = 0; i < batches.size(); ++i) {
        batches[i] = narrow(random_ids(scaled(batch_size), scaled(250'000), 100 + i)).to(where_);
        edges += edges_drawn(batches[i]);
      }
      return Case{[=, turn = size_t{0}]() mutable { edges_drawn(batches[++turn % batches.size()]); },
                  edges / std::ssize(batches)};
    });
  }

  void add_samplers() {
    for (const int64_t batch_size : {1024, 128}) {
      for (const bool is_typed : {false, true}) add_typed_sampler(batch_size, is_typed);
    }
    add_sampler("uniform", {});
    add_sampler("with_edge_ids", {.edge_ids = true});
    add_sampler("replace", {.replace = true});
    add_sampler("weighted", {}, true);
    add_sampler("weighted_replace", {.replace = true}, true);
    add_sampler("labor", {.labor = true});
    add_sampler("seed_edges", {.negatives = 1, .exclude = Exclude::kSeedEdgesAndReverses});
    if (where_.on_device()) add_sampler("pinned_graph", {}, false, true);
  }

  Placement where_;
  int64_t divisor_;
  Graph graph_;
  HeteroGraph typed_graph_;
};

}  // namespace
}  // namespace featcache

int main(int argc, char** argv) {
  using namespace featcache;
  benchmark::Initialize(&argc, argv);
  const bool small = argc == 2 && std::strcmp(argv[1], "--small") == 0;
  if (!small && benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  Suite on_cpu(Placement::cpu(), small ? 200 : 1);
  Suite on_gpu(Placement::cuda(0), small ? 200 : 1);
  on_cpu.add_all();
  try {
    benchmark::AddCustomContext("cuda:0", gpu_name(0));
    on_gpu.add_all();
  } catch (const DeviceError& error) {
    benchmark::AddCustomContext("cuda:0", error.what());
  }
  return benchmark::RunSpecifiedBenchmarks() > 0 ? 0 : 1;
}
