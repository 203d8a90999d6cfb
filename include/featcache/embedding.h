// Training a table where it lies: pooled look-ups, optimisers and checkpoints. See docs/embeddings.md.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <vector>

#include "featcache/spmm.h"
#include "featcache/tiers.h"

namespace featcache {

/// They are as for `spmm`, with a weight for each id.
struct EmbeddingBagOptions {
  Reduce reduce = Reduce::kSum;
  std::optional<Array> weights = std::nullopt;
  std::optional<DType> dtype = std::nullopt;
};

/// Row b of the result is the reduction of weights[i] * table[ids[i]] over offsets[b] <= i < offsets[b + 1]. The
/// offsets ascend from 0 to the number of ids. Cached rows, and those of an array on the host, are not copied. The
/// result lies where the table's reads do.
Array embedding_bag(Feature& table, const ArrayView& ids, const ArrayView& offsets,
                    const EmbeddingBagOptions& options = {}, Stream stream = {});

/// With g the sum of a row's gradients plus weight_decay * row:
enum class Optimizer {
  /// row -= learning_rate * g
  kSgd,
  /// sum += g^2; row -= learning_rate * g / (sqrt(sum) + epsilon)
  kAdagrad,
  /// The same with one sum for each row, of the mean of g^2.
  kRowWiseAdagrad,
  /// As torch's SparseAdam: only the moments of rows with a gradient change, and the bias is corrected by the number of
  /// the table's steps.
  kAdam,
};

/// They may change from one step to the next.
struct StepOptions {
  /// By default 0.001 for Adam and 0.01 for the others.
  std::optional<double> learning_rate = std::nullopt;
  /// By default 1e-10 for kAdagrad, as in torch, and 1e-8 for the others.
  std::optional<double> epsilon = std::nullopt;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double weight_decay = 0;
};

struct OptimizerOptions {
  /// A HostCache for the state of each table on a disk. By default a table with write-back gets one with as many rows
  /// as its own cache, and any other gets none.
  std::optional<Capacity> state_cache = std::nullopt;
};

/// The gradient of a loss by some of a table's rows. Its arrays lie all on the host or all on one device.
struct RowGradient {
  /// They may repeat.
  Array ids;
  /// Floats of the table's row shape: a row for each id or, with `offsets`, for each bag.
  Array values;
  /// As for an `embedding_bag` that sums. For one that takes the mean, divide each bag's values by its size.
  std::optional<Array> offsets = std::nullopt;
  std::optional<Array> weights = std::nullopt;
};

namespace detail {
class TrainedTable;
class UpcomingStep;
}  // namespace detail

/// Stands for the rows of a step to come, which stay cached until it is dropped.
class Prefetched {
 public:
  /// No rows.
  Prefetched() = default;
  /// Blocks until they have arrived. It reports no error, as the read that needs them will.
  void wait() const;

 private:
  friend class SparseOptimizer;
  explicit Prefetched(std::shared_ptr<detail::UpcomingStep> step) : step_(std::move(step)) {}

  std::shared_ptr<detail::UpcomingStep> step_;
};

/// Changes the rows that have a gradient, in at least float32. The state of a table on a disk lies in its folder, where
/// the next run finds it, and that of an array in the same kind of memory. One thread at a time may use it.
class SparseOptimizer {
 public:
  SparseOptimizer(const std::vector<std::shared_ptr<Feature>>& tables, Optimizer kind,
                  const OptimizerOptions& options = {});

  /// Takes a gradient for each table, ready in the order of `stream`. Those of a repeated id are added up in a fixed
  /// order, so the same steps give the same bits. Each table's step is all or nothing, but
  /// that without write-back a crash or a failing disk may let its state take a step that its rows do not.
  ///
  /// A step on a table in device memory, or through a GpuCache with write-back, is only queued. It skips an id that is
  /// out of range, which the next step then reports.
  void step(const std::vector<RowGradient>& gradients, const StepOptions& options, Stream stream = {});

  /// Starts to bring the rows of a later step, and their state, into the host caches. It changes no result.
  [[nodiscard]] Prefetched prefetch(int64_t table, const ArrayView& ids, Stream stream = {});

  /// A row for each of that table's: Adagrad's sums, or Adam's two moments one after the other. Null for kSgd.
  [[nodiscard]] std::shared_ptr<Feature> state(int64_t table) const;
  /// The steps that Adam has taken on that table. Its folder stores the number. To resume a table in memory, update
  /// its state and set the number.
  [[nodiscard]] int64_t num_steps(int64_t table) const;
  void set_num_steps(int64_t table, int64_t steps);

 private:
  [[nodiscard]] detail::TrainedTable& at(int64_t table) const;

  std::vector<std::shared_ptr<detail::TrainedTable>> tables_;
};

/// Flushes a table that has a folder, and saves its rows and its optimiser's state in a new folder, which appears whole
/// or not at all. On the same disk it shares the files that have not changed with the table and with other checkpoints.
void save_checkpoint(Feature& table, const std::filesystem::path& checkpoint);
/// Takes the rows and the state back to those of the checkpoint, which stays as it is. After a crash the table is
/// either restored or as it was at its last flush.
void restore_checkpoint(Feature& table, const std::filesystem::path& checkpoint);
/// Deletes the checkpoints in a folder, but for the newest `keep` of each table and any that is being restored.
void prune_checkpoints(const std::filesystem::path& folder, int64_t keep);

}  // namespace featcache
