#include "loader/pipeline.h"

#include <algorithm>
#include <cassert>

#include "base/fail.h"
#include "base/interrupt.h"
#include "base/stopwatch.h"
#include "base/thread_pool.h"
#include "cache/cache_layout.h"
#include "runtime/memory_account.h"

namespace featcache {

void PipelineLimits::check() const {
  if (batches_in_flight < 1) fail<ValueError>("batches_in_flight is {}, but must be at least 1", batches_in_flight);
  if (const int64_t ahead = lookahead.value_or(0); ahead < 0)
    fail<ValueError>("lookahead is {}, but must not be negative", ahead);
}

int64_t PipelineLimits::most_announced() const {
  return lookahead == 0 ? 0 : std::min<int64_t>(lookahead.value_or(kMaxWindow), kMaxWindow - 1) + 1;
}

Pipeline::Pipeline(const std::vector<FeatureRequest>& requests, const PipelineLimits& limits, Stream stream)
    : limits_(limits), stream_(stream), most_in_flight_(limits.batches_in_flight), announced_ids_(requests.size()) {
  limits.check();
  for (const FeatureRequest& request : requests) {
    const size_t first = std::ranges::find(requests, request.feature, &FeatureRequest::feature) - requests.begin();
    requests_.push_back({Prefetcher(request.feature, request.packed), request.id_list, request.gather, first});
    num_id_lists_ = std::max(num_id_lists_, request.id_list + 1);
  }
  producer_ = start_thread([this] { produce(); });
}

Pipeline::~Pipeline() {
  {
    const Lock lock(mutex_);
    closing_ = true;
  }
  changed_.notify_all();
  producer_.join();
}

void Pipeline::restart(BatchSource source, int64_t begin, int64_t end, int64_t beyond_end) {
  auto shared = std::make_shared<const BatchSource>(std::move(source));
  const Lock lock(mutex_);
  source_.swap(shared);
  abandoned_.splice(abandoned_.end(), started_);
  forget_announced();
  next_taken_ = next_started_ = begin;
  end_ = end;
  beyond_end_ = beyond_end;
  changed_.notify_all();
}

bool Pipeline::go_on(int64_t batches) {
  const Lock lock(mutex_);
  if (beyond_end_ == 0 || next_taken_ != end_) return false;
  pauses_at_ends_ |= has_expired();
  end_ += batches;
  changed_.notify_all();
  return true;
}

int64_t Pipeline::window_ids(size_t id_list) const {
  int64_t most = 0;
  for (const PlannedRead& request : requests_)
    most = std::max(most, request.id_list == id_list ? request.feature.window_ids() : 0);
  return most;
}

bool Pipeline::has_expired() const {
  return !announced_.empty() &&
         std::ranges::any_of(announced_.front().announcements, [](const Announcement& announcement) {
           const AnnouncedBatch batch = OpenAnnouncements::batch_of(announcement);
           return batch && batch.is_withdrawn();
         });
}

void Pipeline::forget_announced() {
  for (const Entry& entry : announced_) count_announced(entry, -1);
  announced_.clear();
  announced_in_a_row_ = 0;
}

void Pipeline::extend() {
  const Lock lock(mutex_);
  ++end_;
  changed_.notify_all();
}

int64_t Pipeline::taken() {
  const Lock lock(mutex_);
  return next_taken_;
}

bool Pipeline::take(const HandOver& hand_over) {
  const Lock lock(mutex_);
  while (started_.empty() && next_taken_ < end_ && !stalled_) wait_interruptibly(changed_, mutex_);
  if (started_.empty() && stalled_) {
    changed_.notify_all();
    std::rethrow_exception(std::exchange(stalled_, nullptr));
  }
  if (started_.empty()) return false;
  Entries taken;
  taken.splice(taken.end(), started_, started_.begin());
  // Other consumers may be waiting for a batch that will not come.
  if (++next_taken_ == end_) changed_.notify_all();

  Entry& entry = taken.front();
  std::exception_ptr error = std::exchange(entry.error, nullptr);
  {
    const Unlock unlock(mutex_);
    if (!error) error = error_of([&] { entry.handed_over = hand_over(*entry.batch, entry.reads); });
    for (const Prefetch& read : entry.reads) refreshed_rows_ += read.refreshed_rows();
    entry.reads.clear();
    entry.batch.reset();
  }
  handed_over_.splice(handed_over_.end(), taken);
  changed_.notify_all();
  if (error) std::rethrow_exception(error);
  return true;
}

void Pipeline::produce() {
  const Lock lock(mutex_);
  while (!closing_) {
    try {
      stalled_ ? changed_.wait(mutex_) : do_next_step();
    } catch (...) {
      stalled_ = std::current_exception();
      changed_.notify_all();
    }
  }
}

void Pipeline::do_next_step() {
  in_flight_ -=
      std::erase_if(abandoned_, [](const Entry& entry) { return std::ranges::all_of(entry.reads, &Prefetch::ready); });
  in_flight_ -= std::erase_if(handed_over_, [](const Entry& entry) { return entry.handed_over.known_reached(); });
  assert(next_taken_ <= next_started_ && next_started_ <= end_);
  assert(in_flight_ >= 0 && in_flight_ <= limits_.batches_in_flight);
  const bool has_more = next_started_ < end_;
  const bool may_start = has_more && has_room_to_start();
  // Once between two starts, so that a batch starts even if its announcement keeps expiring.
  if (may_start && !std::exchange(checked_expiry_, true) && has_expired()) forget_announced();
  if ((!may_start || announced_in_a_row_ < kMaxAnnouncedInARow) && may_announce()) {
    announce_batch();
  } else if (may_start) {
    start_batch();
  } else if (has_more && !handed_over_.empty()) {
    wait_for_consumer();
  } else if (abandoned_.empty()) {
    changed_.wait(mutex_);
  } else {
    changed_.wait_for(mutex_, std::chrono::milliseconds(1));  // Waiting for their futures would hold up closing.
  }
}

bool Pipeline::has_room_to_start() const {
  // A batch that has been handed over holds no more of the host's memory than the consumer does.
  const bool holds_back = yields_to_scans() &&
                          in_flight_ - std::ssize(handed_over_) >= Announcer::kInFlightDuringAScan &&
                          requests_.front().feature.has_a_scan();
  return in_flight_ < most_in_flight_ && !holds_back;
}

/// Until the consumer's stream has got to the oldest batch that it was handed.
void Pipeline::wait_for_consumer() {
  const cuda::Event oldest = handed_over_.front().handed_over;
  {
    const Unlock unlock(mutex_);
    oldest.wait_quietly();  // If the device has failed, the next batch says so.
  }
  handed_over_.pop_front();
  --in_flight_;
}

/// The features of one list share its ids, so the list is announced while any of them has room. But each list takes
/// memory of its own, so all lists must have room.
bool Pipeline::may_announce() const {
  const int64_t ahead = std::ssize(announced_);
  const bool has_next = next_started_ + ahead < end_ + (pauses_at_ends_ ? 0 : beyond_end_);
  if (!has_next || ahead >= limits_.most_announced()) return false;
  bool looks_ahead = false;
  for (size_t list = 0; list < num_id_lists_; ++list) {
    if (window_ids(list) == 0) continue;
    looks_ahead = true;
    bool has_room = false;
    for (const PlannedRead& request : requests_)
      if (request.id_list == list && !has_room)
        has_room = request.feature.room_for_announcements(announced_ids_[request.first_of_feature]) > 0;
    if (!has_room) return false;
  }
  return looks_ahead;
}

void Pipeline::count_announced(const Entry& entry, int64_t sign) {
  for (size_t i = 0; i < entry.announced_ids.size(); ++i)
    announced_ids_[requests_[i].first_of_feature] += sign * entry.announced_ids[i];
  kept_sample_bytes_ += sign * entry.kept_sample_bytes;
}

void Pipeline::announce_batch() {
  Entries entry(1);
  const std::shared_ptr<const BatchSource> source = source_;
  const int64_t index = next_started_ + std::ssize(announced_);
  // A sample of a later epoch is drawn again in its time, so that announcing it early changes no batch.
  const int64_t spare_sample_bytes = index < end_ ? allowance::kKeptSamples - kept_sample_bytes_ : -1;
  const int64_t most_in_flight = most_in_flight_;
  ++announced_in_a_row_;
  {
    const Unlock unlock(mutex_);
    // A batch that cannot be sampled meets that error again when it starts, and the consumer gets it in its turn.
    error_of([&] {
      entry.front().batch = (*source)(index);
      announce(entry.front(), spare_sample_bytes, most_in_flight);
    });
  }
  if (source != source_) return;
  count_announced(entry.front(), 1);
  announced_.splice(announced_.end(), entry);
}

void Pipeline::announce(Entry& entry, int64_t spare_sample_bytes, int64_t most_in_flight) {
  const std::vector<Array> id_lists = entry.batch->id_lists();
  most_in_flight = std::min(most_in_flight, affordable_in_flight(id_lists, entry.batch->sample_bytes()));
  const Announcer announcer{this, yields_to_scans() ? most_in_flight : 0};
  const Stopwatch clock;
  for (const PlannedRead& request : requests_) {
    entry.announcements.push_back(request.feature.announce(id_lists[request.id_list], stream_, announcer));
    entry.announced_ids.push_back(id_lists[request.id_list].size());
  }
  request_seconds_ += clock.seconds();
  if (entry.batch->sample_bytes() > spare_sample_bytes) entry.batch->forget_sample();
  entry.kept_sample_bytes = entry.batch->sample_bytes();
}

void Pipeline::start_batch() {
  Entries entry;
  if (announced_.empty()) {
    entry.emplace_back();
  } else {
    entry.splice(entry.end(), announced_, announced_.begin());
    count_announced(entry.front(), -1);
  }
  const std::shared_ptr<const BatchSource> source = source_;
  const int64_t index = next_started_++;
  announced_in_a_row_ = 0;
  checked_expiry_ = false;
  ++in_flight_;
  int64_t affordable = most_in_flight_;
  {
    const Unlock unlock(mutex_);
    Entry& own = entry.front();
    own.error = error_of([&] {
      if (!own.batch) own.batch = (*source)(index);
      affordable = start(own);
    });
    own.announcements.clear();
  }
  most_in_flight_ = std::min(most_in_flight_, affordable);
  Entries& next = source == source_ ? started_ : abandoned_;
  next.splice(next.end(), entry);
  changed_.notify_all();
}

int64_t Pipeline::start(Entry& entry) {
  const std::vector<Array> id_lists = entry.batch->id_lists();
  const std::vector<Array> delivered = entry.batch->delivered_id_lists();
  const int64_t affordable = affordable_in_flight(id_lists, entry.batch->sample_bytes());
  const Stopwatch clock;
  entry.announcements.resize(requests_.size());
  for (size_t i = 0; i < requests_.size(); ++i) {
    const PlannedRead& request = requests_[i];
    entry.reads.emplace_back(request.feature, PrefetchIds{id_lists[request.id_list], delivered[request.id_list]},
                             request.gather, std::move(entry.announcements[i]), stream_);
  }
  request_seconds_ += clock.seconds();
  entry.batch->complete();
  return affordable;
}

/// The memory for the rows of `batches_in_flight` + 1 batches, and a fixed allowance, must also cover their samples and
/// bookkeeping.
int64_t Pipeline::affordable_in_flight(const std::vector<Array>& id_lists, int64_t sample_bytes) const {
  double row_bytes = 0;
  auto other_bytes = static_cast<double>(1 + sample_bytes);
  for (const PlannedRead& request : requests_) {
    const auto count = static_cast<double>(id_lists[request.id_list].size());
    row_bytes += count * static_cast<double>(request.feature.row_bytes(request.gather));
    other_bytes += count * allowance::kBookkeepingPerRow;
  }
  const auto wanted = static_cast<double>(limits_.batches_in_flight);
  const double held = ((wanted + 1) * row_bytes + allowance::kBatchBookkeeping) / (row_bytes + other_bytes);
  return held - 1 >= wanted ? limits_.batches_in_flight : std::max<int64_t>(static_cast<int64_t>(held) - 1, 1);
}

}  // namespace featcache
