// Reads the cold rows of many announced batches in each pass over a file.
//
// An announced batch *waits* until the cursor comes near its turn. It then becomes a *member*: its cold rows are
// listed, and it gets a lap (plan/lap.h). When its read *arrives*, the cursor is moved on to the end of that lap, in
// *steps*. Each step is one request to the source, for the rows of all members in a stretch of the file. So the cursor
// never runs further ahead than the reads in flight, and needs no other brake.
//
// A scan is only a hint. Whatever it has not read, for whatever reason, the batch fetches as any other would.
//
// Invariants: members are in the order of their starts, and have one announcer unless the earlier ones have all
// arrived; `read_until_` <= `cursor_`; and the cache has lent at least the ways that each member was scheduled with.
#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <memory>

#include "base/gate.h"
#include "cache/host/scanned_rows.h"
#include "cache/plan/lap.h"
#include "cache/plan/read_planner.h"

namespace featcache {

/// Any thread may call any method.
class Scan {
 public:
  /// Gets the batch's rows, or null if there are none after all. It must not throw, and runs with no lock held.
  using Delivery = std::function<void(std::shared_ptr<ScannedRows>)>;

  /// The source must outlive it.
  Scan(const PlannedTable& table, HostSource& source, std::shared_ptr<SlotTable> slots,
       std::shared_ptr<HintErrors> hint_errors);
  Scan(const Scan&) = delete;
  Scan& operator=(const Scan&) = delete;
  ~Scan() { close(); }

  /// Waits for the deliveries that are running. The others never run.
  void close() const { gate_.close(); }

  void announce(const AnnouncedBatch& batch, const Array& ids);
  /// For an announced batch. If it returns true, the batch is being scanned for and `deliver` will be called.
  /// `in_flight` counts the announced batches that are waiting for rows, with this one.
  bool arrive(const Request& request, bool leases, int64_t in_flight, const Delivery& deliver) noexcept;
  /// For any other request. If those go on for long while no member arrives, the cache gets its ways back.
  void note_other_read(int64_t ids) noexcept;
  /// Says how many rows an announced batch did not find in the cache.
  void note_misses(int64_t misses) { recent_misses_ += misses; }
  /// Gives back the memory of batches that will not come or, with `all`, of all that have not arrived.
  void tidy(bool all) noexcept;

  [[nodiscard]] ServedAbove& served_above() { return served_above_; }
  /// Of its lists of ids and rows.
  [[nodiscard]] int64_t id_bytes();
  [[nodiscard]] bool is_on() const { return on_; }
  [[nodiscard]] int64_t rows_read() const { return rows_read_; }

 private:
  /// Far from the 0 of a slot that was never reserved.
  static constexpr uint16_t kFirstNumber = 1024;

  struct Waiting {
    AnnouncedBatch batch;
    Array ids;
  };
  /// Made when a member arrives, so that delivering it cannot fail for lack of memory.
  struct Arrival {
    Delivery deliver;
    std::shared_ptr<ScannedRows> rows;
  };
  struct Member {
    AnnouncedBatch batch;
    std::shared_ptr<ScannedRows> rows;
    Lap lap;
    uint16_t number = 0;
    int32_t hot_ways = 0;
    /// Set once it has arrived.
    std::shared_ptr<Arrival> arrival;
  };
  using Members = std::list<Member>;
  struct Step {
    int64_t end = 0;
    Array ids;
    Array targets;
    /// The disk writes to their memory.
    std::vector<std::shared_ptr<ScannedRows>> members;
    bool done = false;
  };

  bool admit(const Request& request, int64_t in_flight, const Delivery& deliver) REQUIRES(mutex_);
  void plan_if_due(const AnnouncedBatch& arriving) REQUIRES(mutex_);
  [[nodiscard]] int64_t batches_ahead_of(const void* announcer) const REQUIRES(mutex_);
  void join(std::list<Waiting>::iterator waiting) REQUIRES(mutex_);
  /// Drops those that have not arrived, if they are withdrawn or `all` are to go.
  void drop_batches(bool all) REQUIRES(mutex_);
  /// Takes back the ways that neither the plan nor a member needs, and ends the reservations of former members.
  void fit_ways() REQUIRES(mutex_);

  /// Starts the steps that are due, and delivers the members that are complete.
  void advance() noexcept EXCLUDES(mutex_);
  /// Null if none is due.
  std::shared_ptr<Step> next_step() REQUIRES(mutex_);
  void finish(const std::shared_ptr<Step>& step, const std::exception_ptr& error) noexcept EXCLUDES(mutex_);
  /// After an error no member's rows can be relied on.
  void abandon(const std::exception_ptr& error) noexcept EXCLUDES(mutex_);
  void deliver_all(Members& members, bool with_rows) noexcept EXCLUDES(mutex_);

  const PlannedTable table_;
  HostSource& source_;
  /// The cursor, the laps and `served_above_` count in its places.
  const ScanOrder order_;
  const std::shared_ptr<SlotTable> slots_;
  const std::shared_ptr<HintErrors> hint_errors_;
  ServedAbove served_above_;
  Gate gate_;
  std::atomic<bool> on_ = false;
  std::atomic<int64_t> rows_read_ = 0;
  /// Since the last plan.
  std::atomic<int64_t> recent_misses_ = 0;

  Mutex mutex_;
  ReadPlanner planner_ GUARDED_BY(mutex_);
  ReadPlan plan_ GUARDED_BY(mutex_);
  /// What the plan was made for.
  Demand demand_ GUARDED_BY(mutex_);
  /// The same as seen since then, with the announced batches that have arrived and their ids.
  Demand recent_demand_ GUARDED_BY(mutex_);
  int64_t recent_batches_ GUARDED_BY(mutex_) = 0;
  int64_t recent_ids_ GUARDED_BY(mutex_) = 0;
  int64_t batches_between_plans_ GUARDED_BY(mutex_) = 1;
  /// The ids that others have asked for since a member last arrived.
  int64_t other_ids_ GUARDED_BY(mutex_) = 0;

  std::list<Waiting> waiting_ GUARDED_BY(mutex_);
  Members members_ GUARDED_BY(mutex_);
  uint16_t next_number_ GUARDED_BY(mutex_) = kFirstNumber;
  /// That of the latest member.
  double laps_per_round_ GUARDED_BY(mutex_) = 1;
  /// How far apart the latest starts were meant to be, and were, in rounds.
  double planned_rounds_ GUARDED_BY(mutex_) = 0;
  double taken_rounds_ GUARDED_BY(mutex_) = 0;
  /// Those that have started, and that `read_until_` has not passed.
  std::list<std::shared_ptr<Step>> steps_ GUARDED_BY(mutex_);
  int64_t cursor_ GUARDED_BY(mutex_) = 0;
  int64_t read_until_ GUARDED_BY(mutex_) = 0;
};

}  // namespace featcache
