// A run of training whose every step follows from its number.
#pragma once

#include "cache/host/host_cache.h"
#include "support/readers.h"
#include "support/reference.h"

namespace featcache::test {

inline constexpr int64_t kTrainedRows = 600;
inline constexpr int64_t kTrainedWidth = 16;

inline Array untrained_rows() {
  return floats_as(Dice(1).coarse(kTrainedRows * kTrainedWidth), kFloat32, {kTrainedRows, kTrainedWidth});
}

/// A table under Adam, which has both a state and a number of steps.
class TrainingRun {
 public:
  explicit TrainingRun(std::shared_ptr<Feature> rows) : table(std::move(rows)), optimizer({table}, Optimizer::kAdam) {}

  /// With a fifth of the rows cached, and batches of so few rows that most steps spill some.
  static std::shared_ptr<Feature> with_write_back(const std::shared_ptr<Feature>& stored) {
    return create_write_back_cache(stored, 16 << 10, {.pinned = false}, 8 << 10);
  }
  /// The `contents` after that many steps, from a table in memory.
  static const std::string& expected(int64_t steps) {
    static std::vector<std::string> known;
    if (steps >= std::ssize(known)) {
      TrainingRun run(MemoryFeature::create(untrained_rows()));
      for (known = {run.contents()}; std::ssize(known) < 2 * steps + 50; known.push_back(run.contents())) run.step();
    }
    return known[steps];
  }

  [[nodiscard]] int64_t steps() const { return optimizer.num_steps(0); }
  void step() {
    const Ids ids = random_ids(100, kTrainedRows, steps());
    const Prefetched prefetched = steps() % 2 == 0 ? optimizer.prefetch(0, ids) : Prefetched();
    optimizer.step({{ids, floats_as(Dice(steps()).coarse(100 * kTrainedWidth), kFloat32, {100, kTrainedWidth})}}, {});
  }
  void step_up_to(int64_t last) {
    while (steps() < last) step();
  }

  /// The bytes of the rows, and then those of the state.
  [[nodiscard]] std::string contents() const {
    const Ids all = ids_from(0, kTrainedRows);
    return bytes_of(table->read(all)) + bytes_of(optimizer.state(0)->read(all));
  }
  [[nodiscard]] testing::AssertionResult is_at(int64_t wanted) const {
    if (steps() != wanted) return testing::AssertionFailure() << "it is at step " << steps() << ", not " << wanted;
    return contents() == expected(wanted) ? testing::AssertionSuccess()
                                          : testing::AssertionFailure() << "it is not as after step " << wanted;
  }

  std::shared_ptr<Feature> table;
  SparseOptimizer optimizer;
};

class StoredTraining : public testing::Test {
 protected:
  std::shared_ptr<Feature> open_disk(bool read_only = false) {
    return control_.open(file_, {.merge_gap_bytes = 0, .updates = updates_, .read_only = read_only});
  }
  TrainingRun open_run() { return TrainingRun(TrainingRun::with_write_back(open_disk())); }

  TempFolder folder_;
  const std::filesystem::path file_ = folder_.save(untrained_rows());
  std::filesystem::path updates_ = folder_ / "updates";
  DiskControl control_;
  FileFaults& faults_ = control_.database();
};

}  // namespace featcache::test
