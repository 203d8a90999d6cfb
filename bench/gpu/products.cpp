#include "baselines.h"
#include "cases.h"
#include "inputs.h"
#include "runtime/arrays.h"
#include "runtime/cuda.h"

namespace featcache::bench {
namespace {

/// Copies of a product's input and output, enough of them to overflow the L2 cache several times.
class Operands {
 public:
  Operands(const Runner& runner, const Array& input, const Shape& output_shape) {
    const int64_t bytes = byte_size(input.shape(), kFloat32) + byte_size(output_shape, kFloat32);
    for (int64_t total = 0; total < runner.size(int64_t{256} << 20, 1); total += bytes) {
      inputs_.push_back(input.to(kGpu));
      outputs_.push_back(Array::empty(output_shape, kFloat32, kGpu, runner.stream()));
    }
  }

  [[nodiscard]] const Array& input(size_t turn) const { return inputs_[turn % inputs_.size()]; }
  [[nodiscard]] const Array& output(size_t turn) const { return outputs_[turn % outputs_.size()]; }

 private:
  std::vector<Array> inputs_;
  std::vector<Array> outputs_;
};

/// Checks what `work` writes to the first output. The arguments must outlive it.
Case product_case(const Runner& runner, const std::string& name, const Operands& operands, const Array& expected,
                  const Work& work) {
  const auto check = [&runner, &operands, &expected, name, work] {
    const Array& out = operands.output(0);
    cuda::fill(elements<void>(out), 0x7f, byte_size(out.shape(), kFloat32), runner.stream());
    work(0);
    runner.require_equal(out, expected, name);
  };
  return {.description = {{"work", name}},
          .work = work,
          .check = check,
          .knobs = {{"spmm_share", &Tuning::spmm_share, {8, 16, 32, 48, 64}}}};
}

/// Adds cuSPARSE's ways of multiplying by `graph` as baselines.
void add_cusparse(const Runner& runner, const Graph& graph, const Operands& operands, const Array& expected,
                  Case& product) {
  std::vector<CusparseProduct> products;
  try {
    products = cusparse_products(graph.to(kGpu), operands.input(0), operands.output(0), runner.stream());
  } catch (const Error& error) {
    product.description["no_cusparse"] = error.what();
  }
  for (const CusparseProduct& theirs : products) {
    const Work work = [&operands, run = theirs.run](size_t turn) { run(operands.input(turn), operands.output(turn)); };
    product_case(runner, theirs.algorithm, operands, expected, work).check();
    product.baselines.push_back({theirs.algorithm, work});
  }
}

void describe(Case& product, const char* kind, const Graph& graph, int64_t width) {
  product.description.update(
      {{"graph", kind}, {"sources", graph.num_sources()}, {"edges", graph.num_edges()}, {"width", width}});
}

void time_forward(const Runner& runner, const char* kind, const Graph& on_host, int64_t width) {
  const Array rows = make_rows(on_host.num_sources(), width, Placement::cpu());
  const Array expected = spmm(on_host, rows);
  const Graph graph = on_host.to(kGpu);
  const Operands operands(runner, rows, expected.shape());
  Case product = product_case(runner, "spmm", operands, expected, [&](size_t turn) {
    spmm_into(graph, operands.input(turn), operands.output(turn).mutable_view(), {}, runner.stream());
  });
  describe(product, kind, on_host, width);
  add_cusparse(runner, on_host, operands, expected, product);
  runner.run(product);
}

/// The transposed graph is made beforehand, for both sides. A maximum has no baseline, and finds its winners anew.
void time_gradient(const Runner& runner, const char* kind, const Graph& on_host, int64_t width, Reduce reduce) {
  const bool is_sum = reduce == Reduce::kSum;
  const Array host_rows = make_rows(on_host.num_sources(), width, Placement::cpu());
  const Array grad = make_rows(on_host.num_nodes(), width, Placement::cpu());
  const Array expected = spmm_rows_grad(on_host, host_rows, grad, {reduce});
  const Graph graph = on_host.to(kGpu);
  const Operands operands(runner, grad, expected.shape());
  const Operands forward(runner, host_rows, grad.shape());
  const char* name = is_sum ? "spmm gradient" : "spmm gradient of a maximum";
  Case product = product_case(runner, name, operands, expected, [&](size_t turn) {
    spmm_rows_grad_into(graph, forward.input(turn), operands.input(turn), operands.output(turn).mutable_view(),
                        {reduce}, runner.stream());
  });
  describe(product, kind, on_host, width);
  if (is_sum) add_cusparse(runner, reversed(on_host), operands, expected, product);
  runner.run(product);
}

}  // namespace

void time_products(const Runner& runner) {
  const int64_t small = runner.size(1 << 16, 128);
  const Graph block = make_block(small);
  for (const int64_t width : {16, 128, 602}) time_forward(runner, "uniform block", block, width);
  time_forward(runner, "uniform block", make_block(8 * small), 128);
  for (const int64_t nodes : {small, 8 * small}) time_forward(runner, "hubs", make_hub_graph(nodes), 128);

  const Graph graph = make_popular_graph(16 * small);
  const Array seeds = distinct_ids(small / 64, graph.num_nodes(), 0);
  const Graph sampled = sample(graph, seeds, {.fanouts = {10, 10}}).blocks[0];
  for (const int64_t width : {128, 256}) {
    time_forward(runner, "sampled block", sampled, width);
    time_gradient(runner, "sampled block", sampled, width, Reduce::kSum);
  }
  time_gradient(runner, "sampled block", sampled, 128, Reduce::kMax);
}

}  // namespace featcache::bench
