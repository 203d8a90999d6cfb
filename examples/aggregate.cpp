// The input side of a GraphSAGE trainer: sample, read through the tiers, and average each node's neighbours.
//
//     featcache generate demo --nodes 10000 && aggregate demo
#include <featcache/featcache.h>

#include <iostream>

namespace fc = featcache;

int main(int argc, char** argv) try {
  if (argc != 2) throw fc::ValueError("usage: aggregate DATASET");
  const fc::Dataset data = fc::Dataset::open(argv[1]);
  if (!data.features) throw fc::ValueError("the dataset has no features");

  std::shared_ptr<fc::Feature> rows = fc::HostCache::create(data.features, "10%");
  if (fc::num_gpus() > 0) rows = fc::GpuCache::create(rows, "5%", {.device = 0});

  fc::Loader loader(data.graph, rows, data.train, {.fanouts = {10, 10}, .batch_size = 1024, .labels = data.labels});
  for (const fc::Batch& batch : loader) {
    // The rows are read where they lie in the cache, with no gathered copy.
    const fc::Array mean = fc::spmm(batch.blocks[0], batch.lease, {.reduce = fc::Reduce::kMean});
    std::cout << batch.seeds.size() << " seeds, " << batch.input_nodes.size() << " rows read, " << mean.shape()[0]
              << " means on " << mean.placement().name() << '\n';
  }
  for (const fc::TierStats& tier : rows->stats().tiers) {
    std::cout << tier.name << ": " << tier.hits << " hits, " << tier.misses << " misses\n";
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
