// The checks that sampler.h and sample_hop.h declare.
#include "base/fail.h"
#include "runtime/float_arrays.h"
#include "sampling/sample_hop.h"
#include "sampling/sampler.h"

namespace featcache {
namespace {

/// Of draws with replacement per node, and of negatives per edge. Their totals then cannot overflow.
constexpr int64_t kMaxRepeats = int64_t{1} << 20;

void check_weights(Placement where, const Graph& graph, const Array& weights) {
  float_table(weights, "the weights");
  if (weights.shape()[0] != graph.num_edges() || weights.size() != graph.num_edges()) {
    fail<ValueError>("sampling needs a weight for each of the graph's {} edges, not the shape {}", graph.num_edges(),
                     shape_text(weights.shape()));
  }
  if (weights.size() > 0 && result_placement(weights.placement()) != where &&
      weights.placement() != Placement::pinned()) {
    fail<PlacementError>("sampling runs on {}, but the weights are on {}; move them to {} with to()", where.name(),
                         weights.placement().name(), graph.placement().name());
  }
  require_reachable(weights.placement());
}

}  // namespace

void check_block_size(int64_t destinations, int64_t edges, int64_t most) {
  if (edges > most - destinations) {
    fail<ValueError>(
        "a block of {} nodes and {} edges is too large, as together they may number {}; use fewer seeds or smaller "
        "fanouts",
        destinations, edges, most);
  }
}

bool are_edges(const ArrayView& seeds) {
  const Shape& shape = seeds.shape();
  if (shape.size() != 1 && (shape.size() != 2 || shape[0] != 2))
    fail<ValueError>("seeds must have the shape (N) for nodes or (2, N) for edges, not {}", shape_text(shape));
  return shape.size() == 2;
}

void require_one_node_type(const Graph& graph) {
  if (graph.num_sources() != graph.num_nodes()) {
    fail<ValueError>("cannot sample a block: it has {} sources but {} destinations", graph.num_sources(),
                     graph.num_nodes());
  }
}

void check_sampling(Placement where, const Graph& graph, const SampleOptions& options, bool seeds_are_edges) {
  const Sampling& how = options.sampling;
  for (const int64_t fanout : options.fanouts) {
    if (fanout < -1) fail<ValueError>("the fanout {} is not valid; give a count, or -1 for every neighbour", fanout);
    if (how.replace && fanout > kMaxRepeats)
      fail<ValueError>("the fanout is {}, but with replacement may be at most {}", fanout, kMaxRepeats);
  }
  if (how.batch_dependency < 1 || (how.batch_dependency > 1 && !how.labor))
    fail<ValueError>("batch_dependency is {}, but must be 1, or more with labor", how.batch_dependency);
  if (!in_range(how.negatives, kMaxRepeats + 1))
    fail<ValueError>("negatives is {}, but must be 0 to {}", how.negatives, kMaxRepeats);
  if (how.exclude < Exclude::kNothing || how.exclude > Exclude::kSeedEdgesAndReverses)
    fail<ValueError>("{} is not a value of Exclude", static_cast<int>(how.exclude));
  if (!seeds_are_edges && (how.negatives > 0 || how.exclude != Exclude::kNothing))
    fail<ValueError>("negatives and exclude need seed edges, of shape (2, N), but the seeds are nodes");
  require_reachable(graph.placement());
  if (how.weights) check_weights(where, graph, *how.weights);
}

}  // namespace featcache
