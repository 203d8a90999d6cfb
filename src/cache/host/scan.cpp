#include "cache/host/scan.h"

#include <algorithm>
#include <cassert>
#include <cmath>

#include "base/trace.h"

namespace featcache {
namespace {

/// One keeps the disk busy while the next is prepared.
constexpr size_t kStepsAtOnce = 2;
/// A read that passes more members than this is not scanned for, as their laps would all have to end first.
constexpr int64_t kMaxPassedMembers = 2;
/// So many of the last members to have left keep their reservations, as they may not have pinned their hot rows yet.
constexpr int kMembersStillPinning = 2;
constexpr int64_t kMaxBatchesBetweenPlans = 64;

}  // namespace

Scan::Scan(const PlannedTable& table, HostSource& source, std::shared_ptr<SlotTable> slots,
           std::shared_ptr<HintErrors> hint_errors)
    : table_(table),
      source_(source),
      order_(table.num_rows, source.scan_lanes()),
      slots_(std::move(slots)),
      hint_errors_(std::move(hint_errors)),
      served_above_(table.num_rows),
      planner_(table) {}

void Scan::announce(const AnnouncedBatch& batch, const Array& ids) {
  if (ids.size() > UINT32_MAX) return;
  // A sample's ids have room to spare, which a long window would multiply.
  const Array kept = Array::copy_of(ids);
  const Lock lock(mutex_);
  drop_batches(false);
  planner_.note_batch(kept, batch.num_ids());
  waiting_.push_back({batch, kept});
}

bool Scan::arrive(const Request& request, bool leases, int64_t in_flight, const Delivery& deliver) noexcept {
  bool admitted = false;
  hint_errors_->attempt([&] {
    const Lock lock(mutex_);
    recent_demand_.leases = leases;
    const int64_t affordable = request.announced.affordable_in_flight();
    recent_demand_.in_flight = affordable > 0 ? affordable : std::max(recent_demand_.in_flight, in_flight);
    recent_demand_.in_flight_during_a_scan =
        affordable > 0 ? std::min(affordable, Announcer::kInFlightDuringAScan) : recent_demand_.in_flight;
    admitted = admit(request, in_flight, deliver);
  });
  admitted ? advance() : tidy(false);
  return admitted;
}

bool Scan::admit(const Request& request, int64_t in_flight, const Delivery& deliver) {
  const AnnouncedBatch& batch = request.announced;
  const auto has_not_arrived = [](const Member& member) { return !member.arrival; };
  // Its announcement may be dropped as soon as its read has been called, so it is looked for first.
  std::list<Waiting> own;
  if (const auto found = std::ranges::find(waiting_, batch, &Waiting::batch); found != waiting_.end())
    own.splice(own.end(), waiting_, found);
  auto member = std::ranges::find(members_, batch, &Member::batch);
  plan_if_due(batch);

  if (!own.empty()) {
    drop_batches(false);
    if (plan_.scans() && std::ranges::none_of(members_, has_not_arrived)) {
      waiting_.splice(waiting_.begin(), own);
      join(waiting_.begin());
      member = std::prev(members_.end());
    }
  }
  if (member != members_.end()) {
    const auto is_passed = [](const Member& other) { return !other.arrival && !other.batch.is_withdrawn(); };
    if (request.ids.size() <= UINT32_MAX && std::count_if(members_.begin(), member, is_passed) <= kMaxPassedMembers) {
      member->arrival = std::make_shared<Arrival>(Arrival{deliver, nullptr});
      // Until the scan was on, its loader may have started more reads than the budget allows for. Their rows may all be
      // held when this lap ends.
      member->lap.later_rows +=
          std::max<int64_t>(in_flight - demand_.in_flight_during_a_scan, 0) * std::ssize(member->lap.ids);
      other_ids_ = 0;
      return true;
    }
    members_.erase(member);
  }
  return false;
}

void Scan::note_other_read(int64_t ids) noexcept {
  if (!on_) return;
  const Lock lock(mutex_);
  other_ids_ += ids;
  const AnnouncedBatch next = !members_.empty()   ? members_.back().batch
                              : !waiting_.empty() ? waiting_.front().batch
                                                  : AnnouncedBatch();
  drop_batches(other_ids_ > Window::kPatience * next.num_ids());
  fit_ways();
}

int64_t Scan::batches_ahead_of(const void* announcer) const {
  const auto is_own = [&](const AnnouncedBatch& batch) { return batch.announcer() == announcer; };
  return std::ranges::count_if(waiting_, is_own, &Waiting::batch) +
         std::ranges::count_if(members_, [&](const Member& member) { return !member.arrival && is_own(member.batch); });
}

void Scan::plan_if_due(const AnnouncedBatch& arriving) {
  const bool rides = std::ranges::any_of(members_, [](const Member& member) { return !member.arrival; });
  // A batch that cuts in says nothing about those that the scan is for.
  if (rides && members_.back().batch.announcer() != arriving.announcer()) return;
  const int64_t ahead = recent_demand_.ahead = batches_ahead_of(arriving.announcer());
  ++recent_batches_;
  recent_ids_ += arriving.num_ids();
  const bool window_has_changed = 2 * ahead > 3 * demand_.ahead + 2 || (!rides && 2 * demand_.ahead > 3 * ahead + 2);
  // One round more of each, so that the first few starts decide nothing.
  const double share_of_laps = std::min((planned_rounds_ + 1) / (taken_rounds_ + 1), 1.0);
  const bool laps_fall_short = share_of_laps < 0.8 * demand_.share_of_laps;
  if (recent_batches_ < batches_between_plans_ && !window_has_changed && !laps_fall_short) return;

  // A scan takes a round before it delivers anything, so none is started for the last batches of a run.
  const bool is_ending = !plan_.scans() && ahead + ahead / 8 + recent_demand_.in_flight < demand_.ahead;
  demand_ = std::exchange(recent_demand_, {});
  demand_.share_of_laps = share_of_laps;
  const ServedAbove::View served = served_above_.view();
  const bool has_updates = source_.has_updated_rows();
  plan_ = planner_.plan(demand_, plan_, [&](int64_t id) {
    return served.contains(order_.place_of(id)) || (has_updates && source_.is_updated(id));
  });
  // The planner cannot tell how much a cache above keeps. But no batch costs more than a read for each of its misses.
  const double most_for_misses = static_cast<double>(recent_misses_.exchange(0)) * table_.cost_of_a_read();
  const bool has_seen_misses = recent_batches_ > 2 * demand_.in_flight;
  if (is_ending || slots_->has_residents() ||
      (has_seen_misses && 2 * most_for_misses < plan_.cost * static_cast<double>(recent_ids_)))
    plan_ = {};
  recent_batches_ = recent_ids_ = 0;
  batches_between_plans_ = std::min(2 * batches_between_plans_, std::max(kMaxBatchesBetweenPlans, ahead / 2));
}

void Scan::join(std::list<Waiting>::iterator waiting) {
  const TraceSpan span("join the scan");
  const Waiting batch = std::move(*waiting);
  waiting_.erase(waiting);
  slots_->keep_at_most_ways(plan_.hot_ways);
  on_ = true;
  Member member{.batch = batch.batch,
                .rows = std::make_shared<ScannedRows>(slots_, batch.ids, next_number_, source_, served_above_),
                .lap = {},
                .number = next_number_++,
                .hot_ways = plan_.hot_ways,
                .arrival = nullptr};
  member.lap = {member.rows->places(), table_.num_rows};

  const auto cold = static_cast<double>(member.lap.ids.size());
  // Any of the batches may be among those that are complete at once.
  double most_cold = cold;
  int64_t most_ids = batch.batch.num_ids();
  for (const Member& other : members_) {
    most_cold = std::max(most_cold, static_cast<double>(other.lap.ids.size()));
    most_ids = std::max(most_ids, other.batch.num_ids());
  }
  const double budget =
      demand_.scan_budget_rows(table_.cache, plan_.hot_ways, static_cast<double>(most_ids), most_cold);
  laps_per_round_ =
      std::min(laps_in_budget(budget, cold), static_cast<double>(batches_ahead_of(batch.batch.announcer()) + 2));
  std::vector<Lap*> earlier;
  earlier.reserve(members_.size());
  for (Member& other : members_) earlier.push_back(&other.lap);
  schedule_lap(member.lap, earlier, cursor_, laps_per_round_, std::llround(budget));
  if (!earlier.empty() && member.lap.start > cursor_) {
    constexpr double kRoundsRemembered = 4;
    const double kept = 1 - 1 / (kRoundsRemembered * laps_per_round_);
    const auto apart = static_cast<double>(member.lap.start - earlier.back()->start);
    planned_rounds_ = kept * planned_rounds_ + 1 / laps_per_round_;
    taken_rounds_ = kept * taken_rounds_ + apart / static_cast<double>(table_.num_rows);
  }
  members_.push_back(std::move(member));
}

void Scan::drop_batches(bool all) {
  const auto goes = [&](const AnnouncedBatch& batch) {
    if (all) batch.expire();
    return batch.is_withdrawn();
  };
  waiting_.remove_if([&](const Waiting& waiting) { return goes(waiting.batch); });
  members_.remove_if([&](const Member& member) { return !member.arrival && goes(member.batch); });
  other_ids_ = all ? 0 : other_ids_;
}

void Scan::fit_ways() {
  if (!on_) return;
  const bool goes_on = plan_.scans() && !waiting_.empty();
  int32_t ways = goes_on ? plan_.hot_ways : table_.cache.ways;
  for (const Member& member : members_) ways = std::min(ways, member.hot_ways);
  slots_->take_back_ways(ways);
  on_ = ways < table_.cache.ways;
  const auto first =
      static_cast<uint16_t>((members_.empty() ? next_number_ : members_.front().number) - kMembersStillPinning);
  slots_->set_members({first, static_cast<uint16_t>(on_ ? next_number_ - first : 0)});
}

int64_t Scan::id_bytes() {
  const Lock lock(mutex_);
  int64_t bytes = 0;
  for (const Waiting& waiting : waiting_) bytes += waiting.ids.size() * waiting.ids.dtype().bytes;
  for (const Member& member : members_) bytes += static_cast<int64_t>(2 * member.lap.ids.size_bytes());
  return bytes;
}

void Scan::tidy(bool all) noexcept {
  if (!on_ && !all) return;
  const Lock lock(mutex_);
  drop_batches(all);
  if (all) plan_ = {};
  fit_ways();
}

std::shared_ptr<Scan::Step> Scan::next_step() {
  const auto is_awaited = [cursor = cursor_](const Member& member) {
    return member.arrival && member.lap.end() > cursor;
  };
  const auto awaited = std::ranges::find_if(members_, is_awaited);
  if (awaited == members_.end() || steps_.size() >= kStepsAtOnce) return nullptr;
  const int64_t round = table_.num_rows;
  cursor_ = std::max(cursor_, members_.front().lap.start);
  const int64_t round_start = cursor_ / round * round;
  const auto longest = static_cast<int64_t>(2 * static_cast<double>(round) / laps_per_round_) + 1;
  const int64_t end = std::min({awaited->lap.end(), round_start + round, cursor_ + longest});

  while (plan_.scans() && members_.back().lap.start < end) {
    const auto next = std::ranges::find(waiting_, members_.back().batch.announcer(),
                                        [](const Waiting& waiting) { return waiting.batch.announcer(); });
    if (next == waiting_.end()) break;
    join(next);
  }

  const TraceSpan span("plan a step of the scan");
  auto step = std::make_shared<Step>();
  step->end = end;
  std::vector<std::span<int32_t>> rows;
  std::vector<std::span<const uint32_t>> ids;
  int64_t count = 0;
  for (const Member& member : members_) {
    const Lap& lap = member.lap;
    const auto first = std::ranges::lower_bound(lap.ids, std::max(cursor_, lap.start) - round_start);
    const auto last = std::ranges::lower_bound(lap.ids, std::min(end, lap.end()) - round_start);
    if (last <= first) continue;
    ids.emplace_back(first, last);
    rows.push_back(member.rows->rows().subspan(first - lap.ids.begin(), last - first));
    step->members.push_back(member.rows);
    count += last - first;
  }
  step->ids = Array::empty({count}, kInt64);
  step->targets = make_records<std::byte*>(count);
  steps_.push_back(step);
  // At once, as another thread may plan a step between an error below and `abandon`. Over the same ids, that step would
  // take new rows in place of those that this one has pinned.
  cursor_ = end;
  slots_->take_free_rows(rows);
  count = 0;
  for (size_t member = 0; member < rows.size(); ++member) {
    for (size_t i = 0; i < rows[member].size() && rows[member][i] != kNoSlot; ++i, ++count) {
      elements<int64_t>(step->ids)[count] = order_.id_at(ids[member][i]);
      elements<std::byte*>(step->targets)[count] = slots_->address(rows[member][i]);
    }
  }
  step->ids = slice(step->ids, 0, count);
  return step;
}

void Scan::advance() noexcept {
  const std::exception_ptr failure = error_of([this] {
    for (;;) {
      std::shared_ptr<Step> step;
      {
        const Lock lock(mutex_);
        step = next_step();
      }
      if (!step) return;
      rows_read_ += step->ids.size();
      // The few rows that a batch still lacks in the end must not wait for the cursor to come round.
      source_.read(step->ids, RowMap::listed(step->targets.data()), Priority::kAhead,
                   [this, gate = gate_, step](const std::exception_ptr& error) {
                     gate.run_on_worker([this, step, error] { finish(step, error); });
                   });
    }
  });
  if (failure) abandon(failure);

  Members complete;
  {
    const Lock lock(mutex_);
    for (auto next = members_.begin(); next != members_.end() && next->lap.end() <= read_until_;) {
      const auto member = next++;
      if (member->arrival) complete.splice(complete.end(), members_, member);
    }
    fit_ways();
  }
  deliver_all(complete, true);
}

void Scan::finish(const std::shared_ptr<Step>& step, const std::exception_ptr& error) noexcept {
  if (error) return abandon(error);
  {
    const Lock lock(mutex_);
    step->members.clear();
    step->done = true;
    for (; !steps_.empty() && steps_.front()->done; steps_.pop_front()) read_until_ = steps_.front()->end;
    assert(read_until_ <= cursor_);
  }
  advance();
}

void Scan::abandon(const std::exception_ptr& error) noexcept {
  hint_errors_->add(error);
  Members dropped;
  {
    const Lock lock(mutex_);
    dropped.swap(members_);
    steps_.clear();
    read_until_ = cursor_;
    // A bad block would fail every round, so the next plan is left to come in its time.
    plan_ = {};
    fit_ways();
  }
  deliver_all(dropped, false);
}

void Scan::deliver_all(Members& members, bool with_rows) noexcept {
  for (Member& member : members) {
    if (!member.arrival) continue;
    if (with_rows) member.arrival->rows = std::move(member.rows);
    gate_.run_on_worker(
        [arrival = std::move(member.arrival)] { std::exchange(arrival->deliver, nullptr)(std::move(arrival->rows)); });
  }
}

}  // namespace featcache
