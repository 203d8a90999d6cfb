#pragma once

#include "runtime/promise.h"
#include "table/tier.h"

namespace featcache::detail {

/// The rows of a later step, and their optimiser state, on their way into the host caches.
///
/// Its distinct ids are announced, which keeps the rows cached until the step asks for exactly those. The rows that
/// are not cached are then leased and let go at once. Leasing the others too would pin the hot rows, which the steps in
/// between could then not change in their slots.
class UpcomingStep {
 public:
  /// The state may be null.
  UpcomingStep(const std::shared_ptr<Feature>& table, const std::shared_ptr<Feature>& state, const ArrayView& ids,
               Stream stream);

  /// Whether one would load anything for the table.
  static bool helps(Feature& table);

  /// These report no error of the reads.
  void wait_for_rows() const { rows_.wait(); }
  void wait() const {
    rows_.wait();
    state_.wait();
  }

 private:
  struct Load {
    void start(const std::shared_ptr<Feature>& feature, const Array& distinct_ids);
    void wait() const {
      if (arrived) arrived->wait();
    }

    /// Destroying a source may drop its reads, which would then never end.
    std::shared_ptr<Feature> held;
    Announcement announcement;
    std::shared_ptr<Promise<Array>> arrived;
  };

  /// Of the ids as they were given, for a cache on a device, which sees only the look-up.
  Announcement look_up_;
  Load rows_;
  Load state_;
};

}  // namespace featcache::detail
