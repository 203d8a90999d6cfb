#include <cmath>

#include "base/portable.h"
#include "cases.h"
#include "inputs.h"

namespace featcache::bench {
namespace {

constexpr int64_t kEmbeddingWidth = 64;

/// Id k comes about in proportion to 1 / (k + 1).
std::vector<int64_t> zipf_ids(int64_t count, int64_t rows, uint64_t seed) {
  std::vector<int64_t> ids(count);
  for (int64_t i = 0; i < count; ++i)
    ids[i] = static_cast<int64_t>(std::pow(rows, static_cast<double>(random_word(seed, i) >> 11) * 0x1p-53)) - 1;
  return ids;
}

/// A look-up and a step, through a cache of a tenth of the table or with the whole table on the device.
void time_optimizer(const Runner& runner, Optimizer kind, const char* name) {
  const int64_t rows = runner.size(2'000'000, 2000);
  const int64_t batch = runner.size(32'768, 128);
  const Array values = make_rows(batch, kEmbeddingWidth, Placement::cpu()).to(kGpu);
  std::vector<RowGradient> gradients(runner.size(256, 2));
  for (uint64_t seed = 0; RowGradient & gradient : gradients)
    gradient = {Array(zipf_ids(batch, rows, seed++)).to(kGpu), values};

  const auto cached = GpuCache::create(MemoryFeature::create(make_rows(rows, kEmbeddingWidth, Placement::pinned())),
                                       "10%", {.write_back = true});
  const auto resident = MemoryFeature::create(make_rows(rows, kEmbeddingWidth, Placement::cpu()).to(kGpu));
  const auto trainer = [&](const std::shared_ptr<Feature>& table) -> Work {
    return [&, table, optimizer = SparseOptimizer({table}, kind)](size_t turn) mutable {
      const RowGradient& gradient = gradients[turn % gradients.size()];
      static_cast<void>(table->read_async(gradient.ids, runner.stream()).on(runner.stream()));
      optimizer.step({gradient}, {}, runner.stream());
    };
  };
  const Work through_cache = trainer(cached);
  const Work on_device = trainer(resident);
  const auto check = [&] {
    for (size_t turn = 0; turn < 3; ++turn) {
      through_cache(turn);
      on_device(turn);
    }
    runner.require_equal(cached->read(gradients[0].ids), resident->read(gradients[0].ids), name);
  };
  runner.run({{{"work", "embedding step"}, {"optimizer", name}, {"ids", batch}},
              through_cache,
              check,
              {{"table on the device", on_device}}});
}

}  // namespace

void time_steps(const Runner& runner) {
  time_optimizer(runner, Optimizer::kSgd, "SGD");
  time_optimizer(runner, Optimizer::kRowWiseAdagrad, "row-wise Adagrad");
  time_optimizer(runner, Optimizer::kAdam, "Adam");
}

}  // namespace featcache::bench
